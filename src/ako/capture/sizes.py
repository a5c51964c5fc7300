"""Expresses the sizes, strides and scalars of similar calls in terms of a few parameters.

A column holds one such number's value in each of the calls. Equal columns get the same parameter.
"""

import itertools
import math
import re
from typing import Any

from ako.common.records.capture import Call

Column = tuple[Any, ...]
_CHUNKS = (16, 32, 64, 128, 256)
_LEAST_WIDTH = 16
_COUNT = re.compile(r"NT|(n|num)_(chunks|blocks|tiles|pages|splits)")
_SETTING = re.compile(r"(?i)block|tile|chunk|group|page|warps|stages|seed|window|ignore|^B[A-Z]$")


def _changes(column: Column) -> bool:
    return len(set(column)) > 1


def _times(columns: list[Column], length: int) -> Column:
    return tuple(math.prod(column[row] for column in columns) for row in range(length))


def _contiguous(shape: list[int]) -> list[int]:
    return [math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape))]


class Sizes:
    def __init__(self, calls: list[Call]) -> None:
        self._calls, self._leaves = calls, calls[0].leaves
        self.parameters: dict[str, Column] = {}
        self._pinned: set[str] = set()  # something depends on them in a way that is not understood
        self._opaque = False  # that something changes from call to call
        tensors = [index for index, leaf in enumerate(self._leaves) if leaf.dtype]
        # The first matrix has the batch, unless it is a module's weight.
        ranked = sorted(tensors, key=lambda i: (len(self._leaves[i].shape) < 2, calls[0].is_attribute(i)))
        self._first = next(iter(ranked), None)
        self.shapes: dict[int, list[str]] = {}
        for index in sorted(tensors, key=lambda index: index != self._first):
            self.shapes[index] = [self._size(index, axis, column) for axis, column in enumerate(self._of(index))]
        self._first_shape = [] if self._first is None else self.shapes[self._first]
        self._own = set(self._first_shape)
        self.strides = {index: self._strides(index) for index in tensors}
        self.offsets = {index: self._number(index, "offset", self._column(index, "offset")) for index in tensors}
        self.numbers = {index: self._scalar(index) for index in range(len(self._leaves)) if index not in tensors}

    def _column(self, index: int, what: str) -> Column:
        return tuple(getattr(call.leaves[index], what) for call in self._calls)

    def _of(self, index: int, what: str = "shape") -> list[Column]:
        return list(zip(*self._column(index, what), strict=True))

    def _new(self, index: int, suffix: str, column: Column) -> str:
        name = re.sub(r"\W+", "_", f"{self._leaves[index].argument}_{suffix}").strip("_")
        while name in self.parameters:
            name += "_"
        self.parameters[name] = column
        return name

    def _known(self, column: Column) -> str | None:
        """Return a parameter with these values, or else a product of neighbouring sizes of the first tensor."""
        if name := next((name for name, values in self.parameters.items() if values == column), None):
            return name
        shape = [name for name in self.shapes.get(self._first or 0, []) if name in self.parameters]
        for start, end in itertools.combinations(range(len(shape) + 1), 2):
            if _times([self.parameters[name] for name in shape[start:end]], len(column)) == column:
                return " * ".join(shape[start:end])
        return None

    def _size(self, index: int, axis: int, column: Column) -> str:
        if set(column) == {1}:
            return "1"
        if known := self._known(column):
            return known
        if index != self._first and self._calls[0].is_attribute(index) and not _changes(column):
            self.parameters[str(column[0])] = column  # a weight's size is written as a number, and is in no case
            return str(column[0])
        return self._new(index, str(axis), column)

    def _number(self, index: int, suffix: str, column: Column) -> str:
        if _changes(column):
            return self._new(index, suffix, column)
        return repr(column[0]) if math.isfinite(column[0]) else f'float("{column[0]}")'

    def _scalar(self, index: int) -> str:
        column = self._column(index, "value")
        if not isinstance(column[0], int):
            return self._number(index, "value", column)
        if max(column) > 1 and (known := self._known(column)):
            return known
        self._opaque |= _changes(column)
        return self._number(index, "value", column)

    def _strides(self, index: int) -> list[str] | None:
        """Express each stride as a multiple of the inner sizes. Returns None for a contiguous tensor."""
        leaves = [call.leaves[index] for call in self._calls]
        if all(leaf.strides == _contiguous(leaf.shape) for leaf in leaves):
            return None
        model = max(leaves, key=lambda leaf: sum(size > 1 for size in leaf.shape))
        order = sorted(range(len(model.shape)), key=lambda axis: (model.strides[axis], model.shape[axis] > 1, -axis))
        sizes, names, found = self._of(index), self.shapes[index], []
        for axis, column in enumerate(self._of(index, "strides")):
            inside = sorted(a for a in order[: order.index(axis)] if model.strides[a] and names[a] != "1")
            dense = _times([sizes[a] for a in inside], len(column))
            factor = column[0] // max(dense[0], 1)
            if factor and column == tuple(factor * size for size in dense):
                factors = [names[a] for a in inside]
                if factor > 1 or not inside:
                    factors.insert(0, str(factor))
                found.append(" * ".join(factors))
            else:
                self._pinned.update(name for a in inside if any(column) for name in names[a].split(" * "))
                found.append(self._number(index, f"stride{axis}", column))
        return found

    def _integers(self) -> dict[str, Column]:
        """Return the whole-number arguments that are no size of a tensor."""
        found = {self._leaves[index].argument: self._column(index, "value") for index in self.numbers}
        return {n: c for n, c in found.items() if isinstance(c[0], int) and not self._known_size(c)}

    def _known_size(self, column: Column) -> bool:
        return any(self.parameters.get(name) == column for shape in self.shapes.values() for name in shape)

    def chunked(self) -> dict[str, str]:
        """Return each size that could vary, but that another counts in chunks, with the name of that other."""
        outer = {name for shape in self.shapes.values() for name in shape[:-1] or shape} - self._own
        counts = {name: self.parameters[name] for name in sorted(outer & self.parameters.keys())}
        counts |= {name: column for name, column in self._integers().items() if _COUNT.fullmatch(name)}
        return {
            name: other
            for name in self._candidates()
            for other, column in counts.items()
            if any(column == tuple(-(-size // chunk) for size in self.parameters[name]) for chunk in _CHUNKS)
        }

    def least(self, name: str) -> int:
        """Return the largest constant that fits no size but this one, and so may be a count or an index along it."""
        sizes = {size for shape in self.shapes.values() for size in shape} & self.parameters.keys()
        if name not in sizes:
            return 0
        rest = max((max(self.parameters[size]) for size in sizes - {name}), default=1)
        constants = (max(column) for argument, column in self._integers().items() if not _SETTING.search(argument))
        return max((value for value in constants if rest < value <= min(self.parameters[name])), default=0)

    def unbatched(self) -> str | None:
        """Return the argument that seems to hold a batch, if that was of one in every call."""
        shape = self._first_shape
        return self._leaves[self._first or 0].argument if len(shape) > 1 and shape[0] == "1" else None

    def innermost(self) -> str | None:
        """Return the first tensor's last size, such as the hidden size, unless it is too small to be a free choice."""
        shape = self._first_shape
        return shape[-1] if len(shape) > 1 and min(self.parameters.get(shape[-1], [0])) >= _LEAST_WIDTH else None

    def is_independent(self, name: str) -> bool:
        """Tell whether no other size or constant may follow from this one, as a head's size does."""
        outer = self._first_shape[:-1]  # a tensor of that shape has a value for each row
        innermost = {shape[-1] for shape in self.shapes.values() if len(shape) > 1 and shape != outer}
        others = [self.parameters[other] for other in self.parameters.keys() - (self._own - innermost) - {name}]
        pairs = (
            pair
            for column in (*others, *self._integers().values())
            for pair in zip(column, self.parameters[name], strict=True)
        )
        related = any(type(other) is int and other > 2 and not (other % size and size % other) for other, size in pairs)
        return not (related or self._opaque or name in self._pinned)

    def middle(self) -> list[str]:
        """Return the first tensor's middle sizes, such as its heads, that divide no other tensor's width."""
        shape = [] if self._opaque else self._first_shape
        innermost = {other[-1] for other in self.shapes.values() if other}
        wide = [self.parameters[name] for name in (innermost & self.parameters.keys()) - self._own]
        return [
            name
            for name in shape[1:-1]
            if shape.count(name) == 1 and name in self.parameters.keys() - self._pinned - self.chunked().keys()
            if not any(column[0] % max(self.parameters[name][0], 1) == 0 for column in wide)
        ]

    def square(self) -> list[str]:
        """Return the tensors in which two sizes were equal in every call."""
        sized = {index: [name for name in shape if name != "1"] for index, shape in self.shapes.items()}
        return [self._leaves[index].argument for index, names in sized.items() if len(set(names)) < len(names)]

    def free(self) -> set[str]:
        """Return the sizes that can be changed one by one, as far as the calls tell."""
        return self._candidates() - self.chunked().keys()

    def _candidates(self) -> set[str]:
        """Return the first tensor's outer sizes, unless something else follows them."""
        changing = {name for shape in self.shapes.values() for name in shape if _changes(self.parameters.get(name, ()))}
        if self._first is None or self._opaque or changing - self._own:
            return set()
        shape = self.shapes[self._first]
        innermost = {other[-1] for other in self.shapes.values() if other} if len(shape) > 1 else set()
        found = changing | (set(shape) - innermost)
        for other in self.shapes.values():  # such as the heads of queries and of keys, which go together
            if len(other) == len(shape) > 2:
                found -= {name for name, theirs in zip(shape, other, strict=True) if theirs not in (name, "1")}
        return (found & self.parameters.keys()) - self._pinned
