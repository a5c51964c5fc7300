"""Mutations of indices and lengths: padding, and the ends of their range.

Whether a kernel takes one is a guess, which `support` tests. Each leaves sorted values sorted, sums as they are, and
distinct indices distinct, since a scatter through equal ones has no one right result. Only a backward pass, or a
baseline that adds up what it scatters, gets equal ones.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator

import torch

from ako.common.records.ids import Mutation
from ako.common.records.inputs import InputSpec
from ako.worker import roles
from ako.worker.arguments import Arguments, belongs, is_gradient, overlaps

SENTINELS = (Mutation.SENTINEL, Mutation.ALL_SENTINEL)
_UNEVEN = (Mutation.UNEVEN, Mutation.GRAPH_UNEVEN)
_LENGTHS = (Mutation.EMPTY, Mutation.LONGEST, Mutation.REORDERED, *_UNEVEN)
MUTATIONS = (*SENTINELS, Mutation.DUPLICATE, Mutation.MANY_COPIES, *_LENGTHS)
_LENGTH_NAME = re.compile(r"(?i)len|count|size|num_|used|valid|masked_m")
_OFFSETS_NAME = re.compile(r"(?i)(^|\W|_)cu_|indptr|offset|start")
PADDING_NAME = r"(?i:\w*(?:pad(?:ding)?_(?:slot|id|idx|index|token|value)|ignore|null|sentinel|invalid)\w*|pad)"
_NAMED_CONSTANT = re.compile(rf"\b{PADDING_NAME}\s*(?::[^=\n]+)?=\s*(?:[\w.]*constexpr\()?(-?\d+)\b(?!\.)")
_NEGATIVE_CONSTANT = re.compile(r"[=(,]\s*(-\d+)\b(?![.eE])")
_TESTS_SIGN = re.compile(r"(?<![<>])(<|>=)\s*0\b(?!\.)|(==|!=|<=|(?<!-)>)\s*-1\b")
_NOT_CODE = re.compile(r'(?m)""".*?"""|(#|//|\bassert\b|\w*CHECK\w*\()[^\n]*', re.S)
_ADDS_UP = re.compile(r"atomic_?[aA]dd|index_add|scatter_add")
_SLOT_NAME = re.compile(r"(?i)slot|loc")
_LOWEST = -128
_LOWEST_AXIS = -4
_LARGEST_TOP_K = 16
_SORTED_BY_CHANCE = 6  # elements


def indices(arguments: Arguments, fixed: list[str]) -> dict[str, torch.Tensor]:
    """Return the integer tensors that may be changed. One that the harness left empty is there to be written."""
    return {
        name: tensor
        for name, tensor in arguments.tensors().items()
        if tensor.dtype in (torch.int32, torch.int64) and tensor.numel() and not overlaps(tensor)
        if not belongs(name, [*fixed, *arguments.scratch]) and not roles.is_unset(tensor)
    }


def sentinels(source: str, arguments: Arguments) -> list[int]:
    """Return the values that the baseline's source or arguments suggest are padding."""
    code = _NOT_CODE.sub("", source)
    found = [-1] if _TESTS_SIGN.search(code) else []
    found += [int(text) for text in _NAMED_CONSTANT.findall(code)]
    found += [number for text in _NEGATIVE_CONSTANT.findall(code) if _LOWEST <= (number := int(text)) < _LOWEST_AXIS]
    found += [v for name, v in arguments.values.items() if type(v) is int and re.fullmatch(PADDING_NAME, name)]
    return [value for value in dict.fromkeys(found) if value and abs(value) < 1 << 31]


def sizes_of(arguments: Arguments) -> set[int]:
    return {size for tensor in arguments.tensors().values() for size in tensor.shape}


def _is_sorted(tensor: torch.Tensor) -> bool:
    return tensor.dim() == 1 and len(tensor) > 2 and bool((tensor.diff() >= 0).all())


def _is_offsets(name: str, arguments: Arguments) -> bool:
    """Tell whether a tensor holds the starts of packed sequences, as cu_seqlens does."""
    tensor = arguments.tensors()[name]
    if tensor.dim() != 1 or len(tensor) < 2 or tensor[0] != 0 or (tensor.diff() < 0).any():
        return False
    return bool(_OFFSETS_NAME.search(name)) or int(tensor[-1]) in sizes_of(arguments)


def _is_counts(name: str, arguments: Arguments) -> bool:
    """Tell whether a tensor holds the lengths of packed sequences, which add up to another's size."""
    tensor = arguments.tensors()[name]
    named = bool(_LENGTH_NAME.search(name))
    return named and tensor.dim() == 1 and len(tensor) > 1 and int(tensor.sum()) in sizes_of(arguments)


def is_packed(name: str, arguments: Arguments) -> bool:
    """Tell whether a tensor divides another into sequences, or says again what such a one says."""
    tensors = indices(arguments, [])
    offsets = [tensors[other] for other in tensors if _is_offsets(other, arguments)]
    repeats = any(found.diff().tolist() == tensors[name].tolist() for found in offsets if tensors[name].dim() == 1)
    return repeats or _is_offsets(name, arguments) or _is_counts(name, arguments)


def is_length(name: str, arguments: Arguments) -> bool:
    return bool(_LENGTH_NAME.search(name)) and not is_packed(name, arguments)


def has_lengths(arguments: Arguments, fixed: list[str]) -> bool:
    return any(is_length(name, arguments) or is_packed(name, arguments) for name in indices(arguments, fixed))


def _longest(name: str, arguments: Arguments) -> list[int]:
    """Guess the room that a length must fit: a size, or the pages of a table times their size."""
    sizes, largest = sizes_of(arguments), int(arguments.tensors()[name].max())
    pages = {tensor.shape[-1] for tensor in indices(arguments, []).values() if tensor.dim() > 1}
    return sorted(size for size in sizes | {n * size for n in pages for size in sizes} if size > largest)[:3]


def _lengths(name: str, arguments: Arguments) -> list[int]:
    tensor = arguments.tensors()[name]
    return (tensor.diff() if _is_offsets(name, arguments) else tensor).tolist()


def packed_lengths(arguments: Arguments) -> dict[str, list[int]]:
    return {name: _lengths(name, arguments) for name in indices(arguments, []) if is_packed(name, arguments)}


def magnitude(arguments: Arguments) -> int:
    """Return the product of each integer tensor's largest value, or of its longest sequence if it packs some."""
    packed = packed_lengths(arguments)
    largest = [max(packed[name]) if name in packed else int(t.max()) for name, t in indices(arguments, []).items()]
    return math.prod(max(value, 1) for value in largest)


def _can_repack(arguments: Arguments, fixed: list[str]) -> bool:
    """Tell whether the packed tensors may all be changed, and describe the same number of sequences."""
    packed = packed_lengths(arguments)
    return len(set(map(len, packed.values()))) == 1 and packed.keys() <= indices(arguments, fixed).keys()


def _can_trade(arguments: Arguments, fixed: list[str]) -> bool:
    """Tell whether the sequences can trade lengths: no other integers for each of them may depend on those."""
    packed = packed_lengths(arguments)
    counts = {len(lengths) for lengths in packed.values()}
    others = [t for name, t in indices(arguments, []).items() if name not in packed and t.dim() and len(t) in counts]
    return not others and _can_repack(arguments, fixed)


def _may_repeat(tensor: torch.Tensor) -> bool:
    """Tell whether an index is free. A permutation is not, nor one that names every row equally often."""
    values, counts = tensor.unique(return_counts=True)
    names_all_equally = values[-1] < len(values) and len(counts.unique()) == 1
    sorted_by_design = _is_sorted(tensor) and len(tensor) > _SORTED_BY_CHANCE
    return tensor.numel() > 1 and not names_all_equally and not sorted_by_design


def candidates(
    arguments: Arguments, fixed: list[str], source: str, has_reference: bool
) -> Iterator[tuple[Mutation, str, int | None]]:
    """Yield each mutation with its argument and value.

    Those that lengthen a sequence need a reference, unless there are no other integers that may depend on its length.
    """
    tensors, padding = indices(arguments, fixed), sentinels(source, arguments)
    packed, backward = packed_lengths(arguments), any(map(is_gradient, arguments.values))
    may_lengthen = has_reference or indices(arguments, []).keys() == packed.keys()
    if may_lengthen and _can_trade(arguments, fixed):
        if any(lengths != lengths[::-1] for lengths in packed.values()):
            yield Mutation.REORDERED, next(iter(packed)), None
        if packed_lengths(_uneven(arguments)) != packed:
            yield Mutation.UNEVEN, next(iter(packed)), None
    for name, tensor in tensors.items():
        if name in packed:
            is_repeated = list(packed.values()).count(packed[name]) > 1  # then one cannot change alone
            if may_lengthen and not is_repeated and len(packed[name]) > 1:
                yield Mutation.EMPTY, name, None
            continue
        if 0 not in tensor:
            yield Mutation.EMPTY, name, None
        if is_length(name, arguments):
            if has_reference:
                yield from ((Mutation.LONGEST, name, size) for size in _longest(name, arguments))
            continue
        yield from ((Mutation.SENTINEL, name, value) for value in padding if value not in tensor)
        yield from ((Mutation.ALL_SENTINEL, name, value) for value in padding if value < 0)
        adds_up = backward or (_ADDS_UP.search(source) and not _SLOT_NAME.search(name))
        if has_reference and adds_up and _may_repeat(tensor):
            if len(tensor.unique()) == tensor.numel() and not _is_sorted(tensor):
                yield Mutation.DUPLICATE, name, None
            yield Mutation.MANY_COPIES, name, None


def _repacked(arguments: Arguments, change: Callable[[list[int]], list[int]]) -> Arguments:
    changed = arguments.cloned()
    for name, lengths in packed_lengths(arguments).items():
        values = [0, *itertools.accumulate(change(lengths))] if _is_offsets(name, arguments) else change(lengths)
        changed.tensors()[name].copy_(torch.tensor(values))
    return changed


def _evened(lengths: list[int]) -> list[int]:
    unit = math.gcd(*lengths) or 1  # a kernel may rely on their alignment
    return [(sum(lengths) // unit + index) // len(lengths) * unit for index in range(len(lengths))]


def shortest(arguments: Arguments, fixed: list[str]) -> Arguments:
    """Return a copy with lengths and indices of 1 at most. Packed sequences must fill their room, and so are evened."""
    changed = _repacked(arguments, _evened) if _can_repack(arguments, fixed) else arguments.cloned()
    for name, tensor in indices(changed, fixed).items():
        permutes = len(tensor.unique()) == tensor.numel() == int(tensor.max()) + 1
        if not permutes and not is_packed(name, arguments):
            tensor.clamp_(max=1)
    return changed


def _with_longest(arguments: Arguments, before: int, after: int) -> Arguments:
    """Raise an argument such as max_seqlen along with the longest sequence."""

    def raised(name: str, leaf: object) -> object:
        return after if type(leaf) is int and "max" in name.lower() and before <= leaf < after else leaf

    return arguments.map(raised)


def _uneven(arguments: Arguments) -> Arguments:
    """Move half of the second longest sequence to the longest. They are the same two in every packed tensor."""
    packed = packed_lengths(arguments)
    totals = [sum(lengths) for lengths in zip(*packed.values(), strict=False)]
    if len(totals) < 2:
        return arguments
    *_, second, first = sorted(range(len(totals)), key=totals.__getitem__)

    def moved(lengths: list[int]) -> list[int]:
        unit = math.gcd(*lengths) if len(set(lengths)) > 1 else 1  # equal lengths show no alignment
        half, changed = lengths[second] // 2 // unit * unit, lengths.copy()
        changed[second] -= half
        changed[first] += half
        return changed

    changed = _repacked(arguments, moved)
    for lengths in packed.values():
        changed = _with_longest(changed, max(lengths), max(moved(lengths)))
    return changed


def apply(arguments: Arguments, spec: InputSpec, value: int | None = None) -> Arguments:
    """Apply the input's mutation, with `value` in place of its own if one is given."""
    if spec.mutation == Mutation.REORDERED:
        return _repacked(arguments, lambda lengths: lengths[::-1])
    if spec.mutation in _UNEVEN:
        return _uneven(arguments)
    name, value = str(spec.argument), spec.value if value is None else value
    changed = arguments.cloned()
    tensor = changed.tensors()[name]
    flat = tensor.flatten().clone()
    middle = len(flat) // 2
    if spec.mutation == Mutation.LONGEST:
        flat[-1] = value  # the last, so that one too long reads past the end
    elif spec.mutation == Mutation.ALL_SENTINEL:
        flat[:] = value
    elif spec.mutation == Mutation.DUPLICATE:
        flat.view(tensor.shape)[-1] = tensor[0]
    elif spec.mutation == Mutation.MANY_COPIES:  # a token's top-k choices stay distinct
        rows = flat.view(-1, tensor.shape[-1] if tensor.dim() > 1 and tensor.shape[-1] <= _LARGEST_TOP_K else 1)
        rows[:] = rows[rows.amin(1).argmax()].clone()
    elif spec.mutation == Mutation.SENTINEL:
        flat[-1] = value
        if spec.value < 0 and not _is_sorted(tensor):
            flat[1::4] = value
    elif _is_offsets(name, arguments):
        flat[middle] = flat[middle - 1]
    elif _is_counts(name, arguments):
        flat[middle - 1] += flat[middle]
        flat[middle] = 0
    elif 0 not in flat:  # the plan saw another seed's values, and a second 0 would repeat an index
        flat[0 if _is_sorted(tensor) else middle] = 0
    tensor.copy_(flat.view(tensor.shape))
    if name in (packed := packed_lengths(arguments)):
        return _with_longest(changed, max(packed[name]), max(_lengths(name, changed)))
    return changed
