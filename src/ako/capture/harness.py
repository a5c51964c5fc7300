"""Generates the harness for a few recorded calls, and their settings in ako.yaml."""

import base64
import collections
import math
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ako.capture.layout import wrapped
from ako.capture.sizes import Sizes
from ako.common import files
from ako.common.records.capture import SLOT, Call, Leaf, Values
from ako.common.records.cases import DTYPES, Case
from ako.system import resources

_KEPT_FILE = "captured.py"
_SLOT = re.compile(f"{SLOT}(\\d+){SLOT}")
_GARBAGE = 1e6
_MOST_ELEMENTS = 1 << 28  # of a widened call


@dataclass(frozen=True)
class Harness:
    tree: files.Tree
    cases: list[Case]
    vary: list[str]
    fixed: list[str]
    warnings: list[str]
    grid: list[Case] = field(default_factory=list)  # the cases with other indices, or a larger innermost size
    least: dict[str, int] = field(default_factory=dict)  # of sizes in `vary`
    widths: list[tuple[Case, str]] = field(default_factory=list)  # the cases that `grid` widens, each with that size
    heads: list[tuple[Case, str]] = field(default_factory=list)  # likewise, with a middle size that does not vary


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _is_float(leaf: Leaf) -> bool:
    return bool(re.match("b?float|complex", leaf.dtype or ""))


def _normal(values: Values, written: bool) -> str:
    """Return the arguments of the generated `_normal` for a tensor's statistics."""
    if values.low is None or values.high is None or (written and max(-values.low, values.high) > _GARBAGE):
        return ""
    if not values.std and not written:  # a weight of all ones would hide a solution that ignores it
        return f", mean={values.mean:.3g}, std={abs(values.mean) / 10 or 0.1:.3g}"
    return f", mean={values.mean:.3g}, std={values.std:.3g}, within=({values.low:.3g}, {values.high:.3g})"


class _Kind:
    """The code for the calls that differ only in their sizes and numbers."""

    def __init__(self, calls: dict[str, Call], written: list[str]) -> None:
        self._smallest = min(calls.items(), key=lambda item: item[1].elements or math.inf)
        self.letters, self._first, self._written = list(calls), next(iter(calls.values())), written
        self.sizes, leaves = Sizes(list(calls.values())), self._first.leaves
        self.dtype = next((leaf.dtype for leaf in leaves if _is_float(leaf) and leaf.dtype in DTYPES), None)
        self._values = {letter: call.values or [] for letter, call in calls.items()}
        self.kept: dict[tuple[str, int], str | None] = {}
        self.fixed: list[str] = []
        self.drawn: list[str] = []
        self.uniform: list[str] = []
        used = collections.Counter(int(n) for code in self._first.form.values() for n in _SLOT.findall(code))
        self.shared = {f"shared_{index}": self._leaf(index) for index, count in used.items() if count > 1}
        self.arguments = {name: wrapped(_SLOT.sub(self._slot, code)) for name, code in self._first.form.items()}
        self.by_name, self.unknown = self._first.by_name, self._first.unknown

    def _slot(self, match: re.Match[str]) -> str:
        return name if (name := f"shared_{match[1]}") in self.shared else self._leaf(int(match[1]))

    def _filled(self, index: int, where: str) -> str:
        leaf, found = self._first.leaves[index], {key: row[index] or Values() for key, row in self._values.items()}
        empty = {key for key, values in found.items() if values == Values()}
        values = next((values for key, values in found.items() if key not in empty), Values())
        if values.kept and all(found[key].kept for key in found.keys() - empty):
            self.kept |= {(letter, index): values.kept for letter, values in found.items()}
            if not any(values.std for values in found.values() if values.kept) and leaf.argument not in self._written:
                self.uniform.append(leaf.argument)
            if _is_float(leaf):
                self.fixed.append(leaf.argument)
            return f"_kept({where}, KEPT[call, {index}])"
        if _is_float(leaf):
            return f"_normal({where}{_normal(values, leaf.argument in self._written)})"
        if leaf.dtype not in ("int8", "uint8") and 0 not in leaf.shape:
            self.drawn.append(leaf.argument)
        return f"_whole({where}, within=({int(values.low or 0)}, {int(values.high or 0)}))"

    def _leaf(self, index: int) -> str:
        leaf, sizes = self._first.leaves[index], self.sizes
        if not leaf.dtype:
            return sizes.numbers[index]
        dtype = "dtype" if leaf.dtype == self.dtype else f"torch.{leaf.dtype}"
        code = self._filled(
            index, ", ".join([_tuple(sizes.shapes[index]), dtype, '"cpu"' if leaf.on_cpu else "device"])
        )
        layout = [f"strides={_tuple(strides)}"] if (strides := sizes.strides[index]) else []
        layout += [f"offset={sizes.offsets[index]}"] if sizes.offsets[index] != "0" else []
        code = f"_laid_out({', '.join([code, *layout])})" if layout else code
        return f"{code}.requires_grad_()" if leaf.grad else code

    def case(self, letter: str, named: bool) -> Case:
        row = self.letters.index(letter)
        sizes = {name: column[row] for name, column in self.sizes.parameters.items() if not name.isdigit()}
        return sizes | ({"dtype": self.dtype} if self.dtype else {}) | ({"call": letter} if named else {})

    def width(self) -> str | None:
        """Return the innermost size, if it can be changed alone and `vary` does not name it."""
        name = self.sizes.innermost()
        if not name or name in self.sizes.free() or not self.sizes.is_independent(name):
            return None
        return None if self._binds(name) else name

    def _binds(self, name: str) -> bool:
        """Tell whether a kept tensor has this size, or ends at it as cu_seqlens does."""
        in_shape = any(name in " ".join(self.sizes.shapes[index]).split() for _, index in self.kept)
        ends = {values.high for letter, index in self.kept if (values := self._values[letter][index])}
        return in_shape or not ends.isdisjoint(self.sizes.parameters[name])

    def heads(self) -> list[str]:
        return [name for name in self.sizes.middle() if not self._binds(name)]

    def smallest(self, named: bool) -> Case:
        return self.case(self._smallest[0], named)

    def widened(self, named: bool) -> list[Case]:
        """Return the smallest call with larger innermost sizes: one that keeps its divisors, and one that does not."""
        if not (name := self.width()):
            return []
        size = int((case := self.smallest(named))[name])
        wider = [3 * size, size + 16] if 3 * self._smallest[1].elements <= _MOST_ELEMENTS else [size + 16]
        return [case | {name: other} for other in wider]

    def has_only_powers_of_two(self) -> bool:
        """Tell whether the innermost size is never ragged, in the calls or in the inputs made from them."""
        name = self.sizes.innermost()
        if not name or name in self.sizes.free() or self.width():
            return False
        return all(size.bit_count() == 1 for size in self.sizes.parameters[name])


def _kept_file(kept: dict[tuple[str, int], str | None], folder: Path) -> bytes:
    names = list(dict.fromkeys(filter(None, kept.values())))
    packed = [base64.encodebytes((folder / name).read_bytes()).decode().split() for name in names]
    places = {key: names.index(name) if name else None for key, name in kept.items()}
    return resources.render("scaffold/captured.py.j2", packed=packed, places=places).encode()


def write(function: str, calls: list[Call], written: list[str], folder: Path, others: Sequence[Call] = ()) -> Harness:
    """Generate the harness. `folder` holds the packed values of indices and masks. `others` are checked, not timed."""
    lettered = dict(zip(string.ascii_lowercase, [*calls, *others], strict=False))
    groups: dict[str, dict[str, Call]] = {}
    for letter, call in lettered.items():
        groups.setdefault(call.kind, {})[letter] = call
    kinds = [_Kind(group, written) for group in groups.values()]
    kept = {key: name for kind in kinds for key, name in kind.kept.items()}
    named = bool(kept) or len(kinds) > 1
    cases = [kind.case(letter, named) for letter in lettered for kind in kinds if letter in kind.letters]
    grid = [*cases[len(calls) :], *(case for kind in kinds for case in kind.widened(named))]
    parameters = list(dict.fromkeys(name for case in cases for name in case))
    # An index is valid only for the sizes that it came with.
    bound = {n for k in kinds for n in k.sizes.parameters if k.kept or k.drawn or n not in k.sizes.free()}
    vary = [name for name in parameters if name not in (*bound, "dtype", "call")]
    code = " ".join(text for kind in kinds for text in (*kind.arguments.values(), *kind.shared.values()))
    text = resources.render(
        "scaffold/captured_harness.py.j2",
        function=function,
        kinds=kinds,
        parameters=parameters if len(kinds) == 1 else [f"{name}=None" for name in parameters],
        imports=sorted({module for call in calls for module in call.imports} - {"torch"}),
        helpers={name for name in ("_normal", "_whole", "_kept", "_laid_out", "_object") if f"{name}(" in code},
    )
    tree = {"harness.py": text.encode()} | ({_KEPT_FILE: _kept_file(kept, folder)} if kept else {})
    warnings = [
        *(f"ako cannot make `{name}` again. Fill it in, in harness.py." for kind in kinds for name in kind.unknown),
        *(
            f"`{name}` is too large to keep, so its integers are random. See that they are valid."
            for kind in kinds
            for name in kind.drawn
        ),
        *(
            f"`{name}` held one value throughout, so a solution that ignores it may pass. Capture a run that varies it."
            for kind in kinds
            for name in kind.uniform
        ),
    ]
    fixed = list(dict.fromkeys(name for kind in kinds for name in kind.fixed))
    warnings += [
        f"`{name}` does not vary, since `{other}` may be its count of chunks. If it is not, add `{name}` to `vary`."
        for kind in kinds
        for name, other in kind.sizes.chunked().items()
    ]
    if all(unbatched := [kind.sizes.unbatched() for kind in kinds]):
        warnings.append(
            f"The first size of `{unbatched[0]}` was 1 in every call, so a solution that is wrong for a larger batch "
            "may pass. Capture a run that has one."
        )
    if all(square := [kind.sizes.square() for kind in kinds]):
        warnings.append(
            f"Two sizes of `{square[0][0]}` were equal in every call, so a solution that confuses them may pass. "
            "Capture a run in which they differ."
        )
    if all(kind.has_only_powers_of_two() for kind in kinds):
        warnings.append(
            f"The size `{kinds[0].sizes.innermost()}` was a power of two in every call, and others may depend on it, "
            "so it does not vary. If the host uses other values, capture a run that has one."
        )
    least = {name: max(kind.sizes.least(name) for kind in kinds) for name in vary}
    least = {name: min(size, *(int(case.get(name, size)) for case in cases)) for name, size in least.items() if size}
    widths = [(kind.smallest(named), name) for kind in kinds if (name := kind.width())]
    heads = [(kind.smallest(named), name) for kind in kinds for name in kind.heads() if name not in vary]
    return Harness(tree, cases[: len(calls)], vary, fixed, list(dict.fromkeys(warnings)), grid, least, widths, heads)
