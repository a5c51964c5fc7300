"""Which hard inputs to generate, most telling first."""

import ast
import itertools
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from ako.common.records.cases import Case, is_size
from ako.common.records.job import InputSpec
from ako.worker.arguments import Arguments
from ako.worker.checks import mutations, state
from ako.worker.faults import Finding, Uncheckable
from ako.worker.loaded_task import LoadedTask
from ako.worker.tuning.table import TABLE

PAST_INT32 = "more than 2^31 elements"
_QUICK_SIZES = (1, 0, 7, 33, 128, 129, 1025, 4097, 65537)
_FULL_SIZES = (2, 3, 5, *((1 << power) + step for power in range(3, 18) for step in (-1, 0, 1)))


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


def shrink(case: Case, vary: list[str], factor: float, least: int = 2) -> Case:
    """The case with `factor` times less work, as far as `vary` allows. A size keeps its remainder by 16."""
    sizes = {key: case[key] for key in vary if is_size(case.get(key))}
    goal = math.prod(sizes.values()) / factor
    while math.prod(sizes.values()) > goal and max(sizes.values(), default=0) > least:
        key = max(sizes, key=sizes.__getitem__)
        sizes[key] = max(least, sizes[key] * 3 // 4)
    aligned = {key: size - (size - case[key]) % 16 for key, size in sizes.items()}
    return case | {key: size if aligned[key] < max(least, size // 2) else aligned[key] for key, size in sizes.items()}


def _thresholds(folder: str) -> list[int]:
    """Sizes round the numbers that the solution compares with: that is where it changes its path."""
    numbers = set()
    for path in Path(folder).rglob("*.py"):
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(path.read_bytes())):
                bounds = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max")
                for inner in ast.walk(node) if bounds or isinstance(node, ast.Compare) else ():
                    if isinstance(inner, ast.Constant) and is_size(inner.value) and 4 <= inner.value < 1 << 24:  # type: ignore[operator]
                        numbers.add(int(inner.value))  # type: ignore[arg-type]
    return [size for number in sorted(numbers)[-8:] for size in (number + 1, number, number - 1)]


class Plan:
    def __init__(self, task: LoadedTask, samples: list[Sample]) -> None:
        self._task, self._kernel, self._full = task, task.kernel, task.job.depth == "full"
        self._samples = samples
        if task.on_gpu:
            self._small, self._large = Limit(1 << 19, math.inf), Limit(1 << (27 if self._full else 23), math.inf)
        else:
            self._small = Limit(1 << 16, 60)
            self._large = Limit(1 << 22, 1200) if self._full else Limit(1 << 20, 600)

    def _spec(self, case: Case, mutation: str = "", argument: str | None = None) -> InputSpec:
        name = InputSpec(case, 0, "generated", mutation, argument).name
        return InputSpec(case, self._task.job.seed + zlib.crc32(name.encode()) % 10**6, "generated", mutation, argument)

    def _reduced(self, sample: Sample) -> Sample:
        case = shrink(sample.case, self._kernel.vary, self._small.exceeded(sample) or 1.0, least=3)
        return self._resized(sample, case)

    def _resized(self, sample: Sample, case: Case) -> Sample:
        sizes = [key for key in case if is_size(case[key]) and is_size(sample.case.get(key))]
        ratio = math.prod(case[key] / max(sample.case[key], 1) for key in sizes)
        return Sample(case, math.ceil(sample.elements * ratio), sample.cost * ratio)

    def _raggedness(self, case: Case) -> tuple[int, int]:
        sizes = [size for key, size in case.items() if is_size(size) and key not in self._kernel.vary]
        return -sum(bool(size & (size - 1)) + (size > 1 and size % 2) for size in sizes), math.prod(sizes)

    def _bases(self) -> list[tuple[Sample, bool]]:
        """Small cases to twist, and for each whether it is the first with its dtypes and options."""
        cheapest = sorted(map(self._reduced, self._samples), key=self._small.exceeded)
        for point in sorted(self._kernel.grid, key=self._raggedness) if cheapest else ():
            options = {key: value for key, value in point.items() if not is_size(value)}
            new = not any(options.items() <= base.case.items() for base in cheapest)
            if new or len(cheapest) == len(self._samples):  # the grid's most ragged point, and each option it adds
                small = {key: cheapest[0].case[key] for key in self._kernel.vary if key in cheapest[0].case}
                base = self._reduced(self._resized(cheapest[0], point | small))
                cheapest += [base] if self._large.exceeded(base) <= 1 else []
        bases, cases, kinds = [], [], []
        for base in cheapest:
            kind = {key: value for key, value in base.case.items() if not is_size(value)}
            if base.case not in cases:
                bases.append((base, kind not in kinds))
                cases.append(base.case)
                kinds.append(kind)
        return bases

    def _mutated(self, case: Case, arguments: Arguments, thorough: bool, each: bool) -> Iterator[InputSpec]:
        fixed = self._kernel.fixed
        data = mutations.with_values(arguments, fixed)
        for mutation in list(mutations.VALUES)[: None if thorough else 2] if data else ():
            targets: list[str | None] = [*data[: 6 if each else 1]]
            if len(data) > 1 and (each or mutation == "normal noise"):
                targets.append(None)
            yield from (self._spec(case, mutation, target) for target in targets)
        if thorough:
            yield from (
                self._spec(case, mutations.OTHER_SCALAR, name) for name in mutations.with_scalars(arguments, fixed)
            )

    def _views(self, case: Case, arguments: Arguments, thorough: bool) -> Iterator[InputSpec]:
        for mutation in mutations.VIEWS if thorough and self._kernel.views else ():
            names = mutations.with_views(arguments, self._kernel.fixed, mutation)
            yield from (self._spec(case, mutation, name) for name in names[: 6 if self._full else 2])

    def _sizes(self, base: Sample, first: bool) -> Iterator[InputSpec]:
        thresholds = _thresholds(self._task.solution.folder)
        for key in self._kernel.vary:
            if not is_size(base.case.get(key)):
                continue
            sizes = [
                base.case[key] + 1 + base.case[key] % 2,
                *(_QUICK_SIZES if first or (self._full and not base.cost) else (1,)),
            ]
            sizes += [*thresholds, *(_FULL_SIZES if self._full else ())] if first else []
            others = [name for name in self._kernel.vary if name != key]
            for size in sizes:
                sample = self._resized(base, base.case | {key: size})
                if (factor := self._large.exceeded(sample)) > 1:
                    sample = self._resized(base, shrink(sample.case, others, factor))
                if self._large.exceeded(sample) <= (4 if self._full and size in thresholds else 1):
                    yield self._spec(sample.case)

    def _state(self, case: Case, thorough: bool) -> Iterator[InputSpec]:
        checks = state.CHECKS if self._task.on_gpu else state.EVERYWHERE
        yield from (self._spec(case, mutation) for mutation in list(checks)[: None if thorough else 1])

    def generated(self) -> list[InputSpec]:
        lanes = []
        for index, (base, first_of_kind) in enumerate(self._bases()):
            try:
                arguments = self._task.inputs(self._spec(base.case))
            except (Finding, Uncheckable):
                lanes.append(iter([self._spec(base.case)]))  # which reports it
                continue
            everything = self._full and not base.cost  # the interpreter is too slow to twist every case in every way
            thorough = everything or index == 0
            lanes += [
                self._state(base.case, thorough),
                self._sizes(base, index == 0),
                iter(list(self._mutated(base.case, arguments, everything or first_of_kind, self._full and thorough))),
                iter(list(self._views(base.case, arguments, thorough))),
            ]
        specs = [spec for row in itertools.zip_longest(*lanes) for spec in row if spec]
        if self._full and self._task.on_gpu:  # races show only where there is enough work
            specs += [self._spec(sample.case, "repeated calls") for sample in self._samples]
            tuned = any(TABLE in vars(module) for module in self._task.solution.modules())
            affordable = [sample.case for sample in self._samples if tuned and self._large.exceeded(sample) <= 1]
            specs += [spec for case in affordable for spec in self.at_true_size(case)]
        return list({spec.name: spec for spec in specs}.values())

    def at_true_size(self, case: Case) -> list[InputSpec]:
        """Hard inputs at a case's own size and round it, for settings that are chosen by shape."""
        try:
            arguments = self._task.inputs(self._spec(case))
        except (Finding, Uncheckable):
            return []
        specs = [*self._mutated(case, arguments, True, False), self._spec(case, "new values at the same address")]
        for mutation in mutations.VIEWS if self._kernel.views else ():
            specs += [
                self._spec(case, mutation, name)
                for name in mutations.with_views(arguments, self._kernel.fixed, mutation)[:1]
            ]
        for key, size in ((key, case[key]) for key in self._kernel.vary if is_size(case.get(key))):
            top = 1 << max(size - 1, 0).bit_length()
            specs += [self._spec(case | {key: n}) for n in sorted({top // 2 + 1, min(size + 1, top), top} - {size})]
        return [*specs, self._spec(case, "repeated calls")]

    def past_int32(self) -> InputSpec | str:
        """An input whose offsets overflow 32 bits, or the reason why there is none."""
        if not self._task.on_gpu:
            return "it needs a GPU"
        for sample in sorted(self._samples, key=lambda sample: -sample.elements):
            for key in (key for key in self._kernel.vary if is_size(sample.case.get(key))):
                with suppress(Finding, Uncheckable):
                    small, large = (self._task.inputs(self._spec(sample.case | {key: n})).tensors() for n in (16, 32))
                    growth = [(large[n].numel() - t.numel()) // 16 for n, t in small.items() if n in large]
                    if max(growth, default=0) > 0:
                        size = ((1 << 31) // max(growth) // 16 + 1) * 16 + 16
                        # Copies of the arguments, both results, and a reference's float32 temporaries.
                        if 26 * size * sum(growth) > torch.cuda.get_device_properties(0).total_memory * 1.6:
                            return "it does not fit the GPU's memory"
                        return self._spec(sample.case | {key: size}, PAST_INT32)
        return "no size in `vary` makes an input grow"
