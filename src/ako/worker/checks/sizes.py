"""The sizes of generated inputs: what they cost, how they shrink, and where a solution changes its path."""

import ast
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ako.common.records.cases import Case, is_size, volume

_MEASURABLE_SECONDS = 0.05


@dataclass(frozen=True)
class Sample:
    """A case that has run, and what it took."""

    case: Case
    elements: int  # of its largest tensor
    cost: float  # the interpreter's loads and stores


@dataclass(frozen=True)
class Limit:
    elements: float
    cost: float

    def exceeded(self, sample: Sample) -> float:
        return max(sample.elements / self.elements, sample.cost / self.cost)


def aligned_down(size: int, model: int, least: int = 0) -> int:
    """Round a size down to the remainder by 16 that `model` has, unless that would halve it or go below `least`."""
    aligned = size - (size - model) % 16
    return size if aligned < max(least, size // 2, 1) else aligned


def shrink(
    case: Case, vary: list[str], factor: float, least: int = 2, bounds: Mapping[str, tuple[int, int]] | None = None
) -> Case:
    """Return the case with `factor` times less work, as far as `vary` allows. A size keeps its remainder by 16."""
    sizes = {key: case[key] for key in vary if is_size(case.get(key))}
    floors = {key: max(least, (bounds or {}).get(key, (0, 0))[0]) for key in sizes}
    goal = math.prod(sizes.values()) / factor
    while math.prod(sizes.values()) > goal and (free := [key for key in sizes if sizes[key] > floors[key]]):
        key = max(free, key=sizes.__getitem__)
        sizes[key] = max(floors[key], sizes[key] * 3 // 4)
    return case | {key: aligned_down(size, case[key], floors[key]) for key, size in sizes.items()}


def thresholds(sources: Mapping[str, bytes]) -> list[int]:
    """Return sizes near the numbers that the solution compares with: that is where it changes its path."""
    numbers = set()
    for source in (source for name, source in sources.items() if name.endswith(".py")):
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(source)):
                bounds = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max")
                if not bounds and not isinstance(node, ast.Compare):
                    continue
                for inner in ast.walk(node):
                    if isinstance(inner, ast.Constant) and is_size(inner.value) and 4 <= inner.value < 1 << 24:  # type: ignore[operator]
                        numbers.add(int(inner.value))  # type: ignore[arg-type]
    return [size for number in sorted(numbers)[-8:] for size in (number + 1, number, number - 1)]


def predicted_seconds(case: Case, vary: list[str], measured: Iterable[tuple[Case, float]]) -> float:
    """Extrapolate from smaller sizes of the same case. Times that may be all overhead predict nothing."""

    def fixed(one: Case) -> Case:
        return {key: value for key, value in one.items() if key not in vary}

    rates = [(seconds / volume(one), seconds) for one, seconds in measured if volume(one) and fixed(one) == fixed(case)]
    rate, seconds = min(rates, default=(0.0, 0.0))
    return rate * volume(case) if seconds > _MEASURABLE_SECONDS else 0.0
