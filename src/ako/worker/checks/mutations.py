"""Input mutations, which make a hard input out of an ordinary one."""

import functools
import random
import re
from collections.abc import Callable
from typing import Any

import torch

from ako.common.records.ids import Mutation
from ako.common.records.inputs import InputSpec
from ako.common.records.kernel import Kernel
from ako.worker.arguments import Arguments, address, belongs, is_dense, is_gradient, over, overlaps
from ako.worker.checks import integers

Change = Callable[[torch.Tensor, torch.dtype], torch.Tensor]


def _rows(values: torch.Tensor, choices: list[float]) -> torch.Tensor:
    picks = torch.randint(
        len(choices), (*values.shape[:-1], 1) if values.dim() > 1 else values.shape, device=values.device
    )
    return values * torch.tensor(choices, device=values.device)[picks]


def _spikes(values: torch.Tensor, _: torch.dtype) -> torch.Tensor:
    """Put one large value into each row: at its start, at its end or anywhere, and of either sign."""
    rows = values.reshape(-1, values.shape[-1] if values.dim() else 1).clone()
    index = torch.arange(len(rows), device=rows.device)
    anywhere = torch.randint(rows.shape[1], index.shape, device=rows.device)
    column = torch.where(index % 3 == 2, anywhere, (1 - index % 3) * (rows.shape[1] - 1))
    rows[index, column] = (1 - index % 2 * 2) * 40 * rows.nan_to_num(0, 0, 0).abs().max()
    return rows.reshape(values.shape)


def _ties(values: torch.Tensor, _: torch.dtype) -> torch.Tensor:
    """Repeat some values of each row: beside themselves, far away, and the largest of all."""
    rows = values.reshape(-1, values.shape[-1] if values.dim() else 1)
    far = torch.randint(rows.shape[1], rows.shape, device=rows.device)
    rows = torch.where(torch.rand_like(rows) < 1 / 8, rows.gather(1, far), rows)
    beside = rows[:, torch.arange(rows.shape[1], device=rows.device) // 2 * 2]
    rows = torch.where(torch.rand_like(rows) < 1 / 2, beside, rows)
    rows[::2] = rows[::2].scatter(1, far[::2, :1], rows[::2].amax(1, keepdim=True))
    return rows.reshape(values.shape)


def _one_element(values: torch.Tensor, _: torch.dtype, seed: int, draws: int) -> torch.Tensor:
    """Change one element for each draw, so that an input differs in one from that with a draw less."""
    flat, places = values.flatten().clone(), random.Random(seed)
    large = 4 * flat.nan_to_num(0, 0, 0).abs().max()
    for place in (places.randrange(len(flat)) for _ in range(draws)):
        flat[place] = -flat[place].sign() * large
    return flat.reshape(values.shape)


def _is_wide(dtype: torch.dtype) -> bool:
    return torch.finfo(dtype).max > 1e30


VALUES: dict[Mutation, Change] = {
    Mutation.LARGE: lambda values, _: values * 300,
    Mutation.SMALL: lambda values, _: values * 1e-3,
    Mutation.ZEROS: lambda values, _: values * 0,
    Mutation.SHIFTED_UP: lambda values, _: values + 300,
    Mutation.SHIFTED_DOWN: lambda values, _: values - 300,
    Mutation.MIXED_ROWS: lambda values, _: _rows(values, [0, 1e-3, 1, 1, 100]),
    Mutation.SPIKES: _spikes,
    Mutation.NOISE: lambda values, _: torch.randn_like(values),
    Mutation.VERY_LARGE: lambda values, dtype: values * (1e6 if _is_wide(dtype) else 5e3),
    Mutation.VERY_SMALL: lambda values, dtype: values * (1e-12 if _is_wide(dtype) else 1e-4),
    Mutation.TIES: _ties,
    Mutation.FAR_BELOW: lambda values, _: values - 3e4,
}
_ALL_VALUES = VALUES | {
    Mutation.RESCALED: lambda values, _: values * 2 ** (2 * torch.rand(()).item() - 1),
    Mutation.ONES: lambda values, _: torch.ones_like(values),
}
_TOKENS_NAME = re.compile(r"(?i)^(?!.*(top|expert|page|req)).*(token|history|prompt|input_ids|output_ids)")
_STEP_NAMES = ("step", "global_step", "step_count", "iteration")
MASKS = (Mutation.MASKED, Mutation.MASKED_ROWS, Mutation.PLUS_INFINITY)
_TESTS_PLUS_INFINITY = re.compile(r"""[=!]=\s*(float\(["']\+?inf["']\)|(math|torch)\.inf)""")
_MINUS_INFINITY = re.compile(r"""(?i)-\s*(float\(["']|[\w.]*[._])?inf(inity|_f)?\b""")


def hard_values(source: str) -> list[Mutation]:
    """Return the changes of values to try. Only where the baseline has -inf can a solution put -10,000 in its place."""
    return [mutation for mutation in VALUES if mutation != Mutation.FAR_BELOW or _MINUS_INFINITY.search(source)]


def masks(source: str) -> tuple[Mutation, ...]:
    """Return the kinds of mask to try. FlashAttention 2 marks an empty row by +inf, and its callers test for that."""
    return MASKS if _TESTS_PLUS_INFINITY.search(source) else (Mutation.MASKED, Mutation.MASKED_ROWS)


def _mask(tensor: torch.Tensor, whole_rows: bool, labels: list[torch.Tensor], value: float) -> None:
    """Fill every third row, or else the start of each and elements here and there, sparing its end and label."""
    if whole_rows:
        masked = (torch.arange(tensor[..., :1].numel(), device=tensor.device) % 3 == 0).view(tensor[..., :1].shape)
        if tensor.dim() == 1:
            masked = torch.arange(len(tensor), device=tensor.device) % 3 == 0
    else:
        columns = torch.arange(tensor.shape[-1], device=tensor.device)
        start = torch.randint(len(columns), tensor[..., :1].shape, device=tensor.device)
        start.view(-1)[::2] = len(columns)  # so that a kernel's first block holds nothing else
        for label in labels:
            start[label == label.max()] = len(columns)  # the row whose label is farthest from that block
        scattered = torch.rand(tensor.shape, device=tensor.device) < 1 / 4
        spared = min(max(len(columns) // 4, 1), 8)  # enough for a router's top-k, which would otherwise tie
        masked = ((columns < start) | scattered) & (columns < len(columns) - spared)
        for label in labels:
            masked &= columns != label[..., None]
    tensor.detach().masked_fill_(masked, value)


def labels_of(tensor: torch.Tensor, arguments: Arguments) -> list[torch.Tensor]:
    """Return the integer tensors that may name one column in each row of a tensor of logits."""
    found = (label for label in integers.indices(arguments, []).values() if label.shape == tensor.shape[:-1])
    return [label.to(tensor.device) for label in found if tensor.dim() and label.max() < tensor.shape[-1]]


def is_history(index: torch.Tensor, logits: torch.Tensor) -> bool:
    """Tell whether an index may name several columns in each row of a tensor."""
    return index.dim() > 1 and index.shape[:-1] == logits.shape[:-1] and int(index.max()) < logits.shape[-1]


def _confident(values: torch.Tensor, dtype: torch.dtype, index: torch.Tensor) -> torch.Tensor:
    """Give each row's label 99%. In a wide type it gets 95%, since right kernels differ by their own cancellation."""
    is_label = torch.arange(values.shape[-1], device=values.device) == index[..., None]
    return torch.where(is_label, values.logsumexp(-1, keepdim=True) + (5 if dtype.itemsize <= 2 else 3), values)


def _likely(values: torch.Tensor, _: torch.dtype, index: torch.Tensor) -> torch.Tensor:
    """Raise the columns that a row's index names, and the first and last, where padding may be clamped or wrap to."""
    named = torch.zeros_like(values, dtype=torch.bool).scatter_(-1, index.long().clamp(min=0), True)
    named[..., [0, -1]] = True
    return torch.where(named, values.amax(-1, keepdim=True) + torch.rand_like(values), values)


def _some_neutral(values: torch.Tensor, _: torch.dtype, neutral: float) -> torch.Tensor:
    return values.masked_fill(torch.arange(len(values), device=values.device) % 2 == 0, neutral)


def with_likely_tokens(arguments: Arguments, index: str, fixed: list[str]) -> Arguments:
    """Make the tokens of a history likely in all logits. Otherwise a sampler's result seldom depends on them."""
    changed = arguments.cloned()
    tensors = changed.tensors()
    for name in with_masks(changed, fixed):
        if is_history(tensors[index], tensors[name]):
            change_values(tensors[name], functools.partial(_likely, index=tensors[index].to(tensors[name].device)))
    return changed


def other_scalar(value: float) -> float:
    if isinstance(value, int):
        return 1 if value > 1 else 10
    return 0.37 if abs(value) < 1e-2 else value * 0.73


def _blank(like: torch.Tensor, *shape: int) -> torch.Tensor:
    """Allocate the storage behind a view. Its gaps hold a large finite number, or for integers a valid index."""
    size = torch.Size(shape).numel() * like.element_size()
    data = torch.full((size,), 0x7B if like.is_floating_point() else 0, dtype=torch.uint8, device=like.device)
    return data.view(like.dtype).view(shape)


def _padded(tensor: torch.Tensor) -> torch.Tensor:
    return _blank(tensor, *tensor.shape[:-1], tensor.shape[-1] + 16)[..., :-16]


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.stride(-1) != 1:
        return _blank(tensor, *tensor.shape)
    return _blank(tensor, *tensor.mT.shape).mT


def _sliced(tensor: torch.Tensor) -> torch.Tensor:
    return _blank(tensor, tensor.shape[0], tensor.shape[1] + 3, *tensor.shape[2:])[:, :-3]


def _unaligned(tensor: torch.Tensor) -> torch.Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return _blank(tensor, span + 1).as_strided(tensor.shape, tensor.stride(), 1)


def _strided(tensor: torch.Tensor) -> torch.Tensor:
    return _blank(tensor, *tensor.shape, 2)[..., 0]


def _expanded(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(()).expand(tensor.shape)


def _other_width(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, dtype=torch.int64 if tensor.dtype == torch.int32 else torch.int32)


# Each with the fewest dimensions that it needs.
VIEWS: dict[Mutation, tuple[int, Callable[[torch.Tensor], torch.Tensor]]] = {
    Mutation.PADDED: (2, _padded),
    Mutation.TRANSPOSED: (2, _transposed),
    Mutation.UNALIGNED: (1, _unaligned),
    Mutation.PADDED_BATCHES: (3, _sliced),
    Mutation.STRIDED: (1, _strided),
    Mutation.EXPANDED: (1, _expanded),
    Mutation.OTHER_WIDTH: (1, _other_width),
}


def _rank(name: str, tensor: torch.Tensor) -> tuple[bool, int]:
    """Put larger tensors first, but a module's own last: its weights may be larger than its input, and many."""
    return "._parameters[" in name or "._buffers[" in name, -tensor.numel()


def with_values(arguments: Arguments, fixed: list[str]) -> list[str]:
    """Return the tensors whose values may be changed, largest first. One that is all NaN is there to be written."""
    tensors = {name: t for name, t in arguments.tensors().items() if t.is_floating_point() and t.numel()}
    names = [n for n, t in tensors.items() if not belongs(n, fixed) and not t.detach().float().isnan().all()]
    return sorted(names, key=lambda name: (is_gradient(name), _rank(name, tensors[name])))


def with_masks(arguments: Arguments, fixed: list[str]) -> list[str]:
    """Return the tensors that can hold -inf, largest first."""
    tensors = {name: t for name, t in arguments.tensors().items() if t.itemsize > 1 and t.dim() and not overlaps(t)}
    return [name for name in with_values(arguments, fixed) if name in tensors and not is_gradient(name)]


def with_views(arguments: Arguments, kernel: Kernel, mutation: Mutation, source: str) -> list[str]:
    """Return the tensors that may take another form: first upstream gradients, which come in any, then by size.

    A vector gets a stride only if `source`, the baseline's, provides for one.
    """
    tensors = arguments.tensors()
    storages = [address(tensor) for tensor in tensors.values()]

    def suits(name: str, tensor: torch.Tensor) -> bool:
        if mutation == Mutation.OTHER_WIDTH:
            fits = tensor.dtype == torch.int32 or (tensor.dtype == torch.int64 and int(tensor.abs().max()) < 1 << 31)
            return fits and not belongs(name, kernel.mutates)
        if is_gradient(name):
            return True
        if mutation == Mutation.STRIDED:
            handled = rf"\b{re.escape(name)}\.(contiguous|stride)\(|@\w*contiguous"
            return kernel.views and tensor.dim() == 1 and bool(re.search(handled, source))
        return kernel.views and mutation != Mutation.EXPANDED

    names = [
        name
        for name, tensor in tensors.items()
        if tensor.dim() >= VIEWS[mutation][0] and tensor.numel() > 1 and not overlaps(tensor)
        if storages.count(address(tensor)) == 1 and not belongs(name, kernel.unchanged) and suits(name, tensor)
    ]
    return sorted(names, key=lambda name: (not is_gradient(name), _rank(name, tensors[name])))


def with_scalars(arguments: Arguments, fixed: list[str]) -> list[str]:
    """Return the floats, and an optimiser's step. Other integers may be sizes."""
    values = {name: value for name, value in arguments.values.items() if name not in fixed}
    return [n for n, value in values.items() if isinstance(value, float) or (type(value) is int and n in _STEP_NAMES)]


def _distinct(tensor: torch.Tensor) -> tuple[slice, ...]:
    """Return the index that leaves out the repeats along broadcast dimensions."""
    return tuple(slice(None) if stride else slice(1) for stride in tensor.stride())


def change_values(tensor: torch.Tensor, change: Change) -> None:
    tensor = tensor.detach()[_distinct(tensor)]
    values, limit = tensor.double() if tensor.dtype == torch.float64 else tensor.float(), torch.finfo(tensor.dtype).max
    tensor.copy_(torch.where(values.isfinite(), change(values, tensor.dtype).clamp(-limit, limit), values))


def apply(arguments: Arguments, spec: InputSpec, fixed: list[str]) -> Arguments:
    """Apply the input's mutation to its one argument, or else to all that can take it."""
    mutation = spec.mutation
    if mutation in integers.MUTATIONS:
        return integers.apply(arguments, spec)
    if mutation == Mutation.ONE_ELEMENT and spec.value:  # without a value, it is the input that comes first
        arguments = arguments.cloned()
        change_values(
            arguments.tensors()[str(spec.argument)], functools.partial(_one_element, seed=spec.seed, draws=spec.value)
        )
        return arguments
    if mutation in MASKS:
        arguments, in_all = arguments.cloned(), mutation == Mutation.MASKED_ROWS
        value = torch.inf if mutation == Mutation.PLUS_INFINITY else -torch.inf
        tensors = arguments.tensors()
        for name in with_masks(arguments, fixed):  # two log-sums that are merged can both be empty
            if name == spec.argument or (in_all and tensors[name].shape == tensors[str(spec.argument)].shape):
                _mask(tensors[name], mutation != Mutation.MASKED, labels_of(tensors[name], arguments), value)
        return arguments
    if mutation == Mutation.SOME_NEUTRAL:
        arguments = arguments.cloned()
        change_values(arguments.tensors()[str(spec.argument)], functools.partial(_some_neutral, neutral=spec.value))
        return arguments
    if mutation == Mutation.LIKELY:
        arguments = with_likely_tokens(arguments, name := str(spec.argument), fixed)
        if _TOKENS_NAME.search(name) and (tokens := arguments.tensors()[name]).shape[-1] > 1:
            tokens[..., 1] = torch.where(tokens[..., 1] < 0, tokens[..., 1], tokens[..., 0])  # a text repeats them
        return arguments
    if mutation == Mutation.CONFIDENT:
        arguments = arguments.cloned()
        logits = arguments.tensors()[str(spec.argument)]
        for index in labels_of(logits, arguments)[:1]:
            change_values(logits, functools.partial(_confident, index=index))
        return arguments
    if not mutation or mutation not in (*_ALL_VALUES, *VIEWS, Mutation.OTHER_SCALAR):
        return arguments
    if mutation in _ALL_VALUES:
        arguments = arguments.cloned()  # the harness may hand out the same tensor again
        tensors = arguments.tensors()
        if mutation == Mutation.FAR_BELOW:  # with no other negative factor, a score is far below zero too
            for name in with_values(arguments, fixed):
                change_values(tensors[name], lambda values, _: values.abs())
        for name in [spec.argument] if spec.argument else with_values(arguments, fixed):
            change_values(tensors[name], _ALL_VALUES[mutation])
        return arguments

    def visit(name: str, leaf: Any) -> Any:
        if name != spec.argument:
            return leaf
        if mutation == Mutation.OTHER_SCALAR:
            return other_scalar(leaf)
        assert is_dense(leaf)
        view = VIEWS[mutation][1](leaf.detach())
        distinct = _distinct(view)
        view[distinct] = leaf.detach()[distinct]
        return over(view.untyped_storage(), view).requires_grad_(leaf.requires_grad)

    return arguments.map(visit)
