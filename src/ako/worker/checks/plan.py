"""Plans the generated inputs, those most likely to fail first."""

import itertools
import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ako.common.records.cases import Case, is_size, volume
from ako.common.records.ids import Check, Mutation, SkipReason
from ako.common.records.inputs import InputSpec, Skip
from ako.common.records.kernel import Kernel
from ako.worker.arguments import Arguments, is_gradient
from ako.worker.checks import costs, defaults, integers, mutations, pools, state
from ako.worker.checks.sizes import Limit, Sample, aligned_down, shrink
from ako.worker.faults import Skipped

_QUICK_SIZES = (1, 0, 7, 33, 128, 129, 1025, 4097, 65537)
_NEARBY = 4
_COPIES = 257
_PDL = re.compile(r"(?i)pdl|gdc_|griddep|programmatic")
_FULL_SIZES = (2, 3, 5, *((1 << power) + step for power in range(3, 18) for step in (-1, 0, 1)))


@dataclass(frozen=True)
class Code:
    """What the planner is told of the two sides' code."""

    baseline: str = ""  # its source
    solution: str = ""
    entry: Callable[..., Any] = lambda: None  # the baseline's
    tuned: bool = False  # the solution chooses settings by shape
    configurations: int = 0  # of the solution's @triton.autotune
    solution_entry: Callable[..., Any] = lambda: None


@dataclass
class Planner:
    """Chooses the generated inputs. It runs no kernel: all it knows of one is what the samples cost."""

    kernel: Kernel
    make_inputs: Callable[[InputSpec], Arguments]
    samples: list[Sample]
    seed: int
    full: bool
    on_gpu: bool
    thresholds: Sequence[int] = ()
    code: Code = Code()

    def __post_init__(self) -> None:
        if self.on_gpu:
            self._small, self._large = Limit(1 << 19, math.inf), Limit(1 << (27 if self.full else 23), math.inf)
        else:
            self._small = Limit(1 << 16, 60)
            self._large = Limit(1 << 22, 1200) if self.full else Limit(1 << 20, 600)

    def _spec(
        self, case: Case, mutation: Mutation | None = None, argument: str | None = None, value: Any = None
    ) -> InputSpec:
        spec = InputSpec(case, 0, "generated", mutation, argument, value)
        return replace(spec, seed=self.seed + zlib.crc32(spec.key.encode()) % 10**6)

    def _reduced(self, sample: Sample) -> Sample:
        case = shrink(sample.case, self.kernel.vary, self._small.exceeded(sample) or 1.0, 3, self.kernel.bounds)
        return self._resized(sample, case)

    def _resized(self, sample: Sample, case: Case) -> Sample:
        sizes = [key for key in case if is_size(case[key]) and is_size(sample.case.get(key))]
        ratio = math.prod(case[key] / max(sample.case[key], 1) for key in sizes)
        return Sample(case, math.ceil(sample.elements * ratio), sample.cost * ratio)

    def _raggedness(self, case: Case) -> tuple[int, int]:
        sizes = [size for key, size in case.items() if is_size(size) and key not in self.kernel.vary]
        return -sum(bool(size & (size - 1)) + (size > 1 and size % 2) for size in sizes), math.prod(sizes)

    def _bases(self) -> list[tuple[Sample, bool]]:
        """Choose small cases to mutate, and tell for each whether it is the first with its dtypes and options."""
        cheapest = sorted(map(self._reduced, self.samples), key=self._small.exceeded)
        if not cheapest:
            return []
        for point in sorted(self.kernel.grid, key=self._raggedness):
            options = {key: value for key, value in point.items() if not is_size(value)}
            new = not any(options.items() <= base.case.items() for base in cheapest)
            if new or len(cheapest) == len(self.samples):  # the grid's most ragged point, and each option it adds
                small = {key: cheapest[0].case[key] for key in self.kernel.vary if key in cheapest[0].case}
                base = self._reduced(self._resized(cheapest[0], point | small))
                if self._large.exceeded(base) <= 1:
                    cheapest.append(base)
        bases, cases, kinds = [], [], []
        for base in cheapest:
            kind = {key: value for key, value in base.case.items() if not is_size(value)}
            if base.case not in cases:
                bases.append((base, kind not in kinds))
                cases.append(base.case)
                kinds.append(kind)
        return bases

    def _mutated(self, case: Case, arguments: Arguments, thorough: bool, each: bool) -> Iterator[InputSpec]:
        fixed = self.kernel.unchanged
        data = mutations.with_values(arguments, fixed)
        hard = mutations.hard_values(self.code.baseline)
        for mutation in hard if thorough else hard[:2]:
            targets: list[str | None] = [*data[: 6 if each else 1]]
            if len(data) > 1 and (each or mutation in (Mutation.NOISE, Mutation.LARGE)):
                targets.append(None)
            yield from (self._spec(case, mutation, target) for target in targets)
        if thorough:
            factors = [name for name in data[1:] if arguments.tensors()[name].dim() < 2 and not is_gradient(name)]
            for name in factors[: 6 if each else 0]:
                yield self._spec(case, Mutation.ONES, name)
                if arguments.tensors()[name].numel() > 1:
                    yield from (self._spec(case, Mutation.SOME_NEUTRAL, name, neutral) for neutral in (0, 1))
            yield from (
                self._spec(case, Mutation.OTHER_SCALAR, name) for name in mutations.with_scalars(arguments, fixed)
            )
            for name in mutations.with_masks(arguments, fixed)[: 6 if each else 1]:
                yield from (self._spec(case, mutation, name) for mutation in mutations.masks(self.code.baseline))
                if mutations.labels_of(logits := arguments.tensors()[name], arguments):
                    yield self._spec(case, Mutation.CONFIDENT, name)
                for key, index in integers.indices(arguments, fixed).items():
                    if mutations.is_history(index, logits):
                        yield self._spec(case, Mutation.LIKELY, key)

    def _with_long(self, base: Sample, arguments: Arguments, name: str) -> Case:
        """Return sizes at which an index is long enough for rounding errors to add up, if there are such."""
        tensors = arguments.tensors()
        for key in (key for key in self.kernel.vary if base.case.get(key) in tensors[name].shape):
            growing = max(tensor.numel() for tensor in tensors.values() if base.case[key] in tensor.shape)  # no table
            sample = self._resized(replace(base, elements=growing), base.case | {key: max(base.case[key], _COPIES)})
            if self._large.exceeded(sample) <= 1 and self.kernel.allows(sample.case):
                return sample.case
        return base.case

    @property
    def _checks_graphs(self) -> bool:
        return self.on_gpu and Check.CUDA_GRAPH not in self.kernel.waive

    def _indexed(self, base: Sample, arguments: Arguments) -> Iterator[InputSpec]:
        kernel, case = self.kernel, base.case
        choices = integers.candidates(arguments, kernel.fixed, self.code.baseline, kernel.reference is not None)
        for mutation, name, value in choices:
            sizes = self._with_long(base, arguments, name) if mutation == Mutation.MANY_COPIES else case
            yield self._spec(sizes, mutation, name, value)
            if mutation == Mutation.UNEVEN and self._checks_graphs:
                yield self._spec(case, Mutation.GRAPH_UNEVEN, name)
        for name in pools.partly_used(arguments, kernel)[:6]:
            yield self._spec(case, Mutation.UNUSED_MEMORY, name)
        if self.full and (names := pools.page_indices(arguments, kernel)):
            yield from (self._spec(case, Mutation.FAR_PAGES, name) for name in ([None, *names] if names[1:] else names))

    def _other_calls(self, case: Case, arguments: Arguments) -> Iterator[InputSpec]:
        """Plan calls that reach other code: with optional arguments, with or without gradients, otherwise tuned."""
        omitted = defaults.changed(self.code.entry, self.code.solution_entry, arguments)
        for name, value in (*omitted, *defaults.candidates(self.code.entry, arguments, self.code.baseline)):
            if name not in self.kernel.fixed:
                yield self._spec(case, Mutation.OTHER_DEFAULT, name, value)
        if any(map(is_gradient, arguments.values)):
            yield from (self._spec(case, mutation) for mutation in (Mutation.FORWARD_ONLY, Mutation.INTERLEAVED))
            trained = [name for name, tensor in arguments.tensors().items() if tensor.requires_grad]
            yield from (self._spec(case, Mutation.FROZEN, name) for name in trained[:6] if len(trained) > 1)
        elif self.kernel.grad and "autograd" in self.code.baseline:
            yield self._spec(case, Mutation.REQUIRES_GRAD)
        yield from self._configurations(case)
        if self.full:  # and at sizes that no block divides
            odd = {key: case[key] | 1 for key in self.kernel.vary if is_size(case.get(key))}
            yield from self._configurations(case | odd)

    def _configurations(self, case: Case) -> list[InputSpec]:
        return [self._spec(case, Mutation.CONFIGURATION, value=index) for index in range(self.code.configurations)]

    def _views(self, case: Case, arguments: Arguments, thorough: bool) -> Iterator[InputSpec]:
        for mutation in mutations.VIEWS if thorough else ():
            names = mutations.with_views(arguments, self.kernel, mutation, self.code.baseline)
            yield from (self._spec(case, mutation, name) for name in names[: 6 if self.full else 2])

    def _sizes(self, base: Sample, first: bool) -> Iterator[InputSpec]:
        for key in self.kernel.vary:
            if not is_size(base.case.get(key)):
                continue
            sizes = [
                base.case[key] + 1 + base.case[key] % 2,
                *(_QUICK_SIZES if first or (self.full and not base.cost) else (1,)),
            ]
            if first:
                sizes += [*costs.SIMILAR_SIZES, *self.thresholds, *self.kernel.bounds.get(key, ())]
                sizes += _FULL_SIZES if self.full else ()
            others = [name for name in self.kernel.vary if name != key]
            for size in sizes:
                sample = self._resized(base, base.case | {key: size})
                if (factor := self._large.exceeded(sample)) > 1:
                    sample = self._resized(base, shrink(sample.case, others, factor, bounds=self.kernel.bounds))
                if self._large.exceeded(sample) <= (4 if self.full and size in self.thresholds else 1):
                    yield self._spec(sample.case)

    def _state(self, case: Case, arguments: Arguments, thorough: bool) -> Iterator[InputSpec]:
        checks = list(state.EVERYWHERE)
        if self.on_gpu:
            checks += state.ON_GPU
            if self._checks_graphs:
                checks += [Mutation.GRAPH, Mutation.GRAPH_NEW_VALUES]
            if Check.PDL not in self.kernel.waive and _PDL.search(self.code.solution):
                checks.append(Mutation.EARLY_PRODUCER)
        yield from (self._spec(case, mutation) for mutation in (checks if thorough else checks[:1]))
        for name in (
            mutations.with_values(arguments, self.kernel.unchanged)[: 6 if self.full else 1] if thorough else ()
        ):
            yield self._spec(case, Mutation.ONE_ELEMENT, name)

    def generated(self) -> list[InputSpec]:
        lanes, fewest_ones, has_lengths = [], math.inf, False
        for index, (base, first_of_kind) in enumerate(self._bases()):
            try:
                arguments = self.make_inputs(self._spec(base.case))
            except Skipped:
                lanes.append(iter([self._spec(base.case)]))  # which reports it
                continue
            has_lengths |= integers.has_lengths(arguments, self.kernel.fixed)
            everything = self.full and not base.cost  # the interpreter is too slow to mutate every case in every way
            thorough = everything or index == 0
            # The stride of a size of 1 is never used, so the cheapest case may not show what a view does.
            ones = sum(tensor.shape.count(1) for tensor in arguments.tensors().values())
            with_views, fewest_ones = thorough or ones < fewest_ones, min(ones, fewest_ones)
            lanes += [
                self._state(base.case, arguments, thorough),
                self._sizes(base, index == 0),
                iter(list(self._mutated(base.case, arguments, everything or first_of_kind, self.full and thorough))),
                iter(list(self._views(base.case, arguments, with_views))),
            ]
            if thorough or first_of_kind:
                lanes += [self._indexed(base, arguments), self._other_calls(base.case, arguments)]
        specs = [spec for row in itertools.zip_longest(*lanes) for spec in row if spec]
        if self.full and self.on_gpu:  # races show only where there is enough work
            specs += [self._spec(sample.case, Mutation.REPEATED_CALLS) for sample in self.samples]
            if has_lengths and self._checks_graphs:  # a small case may never fill one block
                uneven = [spec.argument for spec in specs if spec.mutation == Mutation.GRAPH_UNEVEN][:1]
                for sample in self.samples:
                    specs.append(self._spec(sample.case, Mutation.GRAPH_NEW_VALUES))
                    specs += [self._spec(sample.case, Mutation.GRAPH_UNEVEN, name) for name in uneven]
        for sample in self.samples if self.full else ():
            if self._large.exceeded(sample) <= 1 and not sample.cost:
                specs += self.at_true_size(sample.case) if self.code.tuned else self.hard_values(sample.case)
                specs += self._configurations(sample.case)
        return list({spec.key: spec for spec in specs if self._is_allowed(spec.case)}.values())

    def _is_allowed(self, case: Case) -> bool:
        return self.kernel.allows(case) or case in self.kernel.grid

    def hard_values(self, case: Case) -> list[InputSpec]:
        try:
            return list(self._mutated(case, self.make_inputs(self._spec(case)), True, False))
        except Skipped:
            return []

    def long_loops(self, shrunk: list[Case]) -> list[InputSpec]:
        """Plan inputs on which one size of a shrunk case stays large, at the cost of the others."""
        specs = []
        for key in self.kernel.vary:
            if cases := [case for case in shrunk if is_size(case.get(key))]:
                case = max(cases, key=lambda case: case[key])
                others = [name for name in self.kernel.vary if name != key]
                thin = shrink(case, others, volume(case), least=5, bounds=self.kernel.bounds)
                specs.append(self._spec(thin, Mutation.LONG_LOOPS, key))
        return specs

    def at_true_size(self, case: Case) -> list[InputSpec]:
        """Plan hard inputs at a case's own size and near it, for settings that are chosen by shape."""
        try:
            arguments = self.make_inputs(self._spec(case))
        except Skipped:
            return []
        specs = [*self._mutated(case, arguments, True, False), self._spec(case, Mutation.SAME_ADDRESS)]
        for mutation in mutations.VIEWS:
            names = mutations.with_views(arguments, self.kernel, mutation, self.code.baseline)
            specs += [self._spec(case, mutation, name) for name in names[:1]]
        for key, size in ((key, case[key]) for key in self.kernel.vary if is_size(case.get(key))):
            top = 1 << max(size - 1, 0).bit_length()
            specs += [self._spec(case | {key: n}) for n in sorted({top // 2 + 1, min(size + 1, top), top} - {size})]
        return [spec for spec in (*specs, self._spec(case, Mutation.REPEATED_CALLS)) if self._is_allowed(spec.case)]

    def nearby(self, timed: list[Case]) -> list[InputSpec]:
        """Plan a few sizes between and around the timed cases, to be timed too."""
        found: list[Case] = []
        for key in self.kernel.vary:
            samples = [sample for sample in self.samples if sample.case in timed and is_size(sample.case.get(key))]
            samples.sort(key=lambda sample: sample.case[key])
            sizes = [sample.case[key] for sample in samples]
            below = [size // 2 for size in sizes[:1]] + [math.isqrt(a * b) for a, b in itertools.pairwise(sizes)]
            above = [(sample, sample.case[key] * 3 // 2 + 1) for sample in samples[-1:]]
            for sample, size in [*zip(samples, below, strict=True), *above]:
                case = sample.case | {key: aligned_down(size, sample.case[key], least=16)}
                affordable = self._large.exceeded(self._resized(sample, case)) <= 1
                if size and affordable and self.kernel.allows(case) and case not in [*timed, *found]:
                    found.append(case)
        if len(found) > _NEARBY:
            found = [found[index * (len(found) - 1) // (_NEARBY - 1)] for index in range(_NEARBY)]
        return [self._spec(case) for case in found]

    def past_int32(self, gpu_bytes: int) -> InputSpec | Skip:
        """Return an input whose offsets overflow 32 bits, or the reason why there is none."""
        if not self.on_gpu:
            return Skip(SkipReason.NEEDS_GPU, "environment", "it needs a GPU")
        for sample in sorted(self.samples, key=lambda sample: -sample.elements):
            for key in (key for key in self.kernel.vary if is_size(sample.case.get(key))):
                with suppress(Skipped):
                    small, large = (self.make_inputs(self._spec(sample.case | {key: n})).tensors() for n in (16, 32))
                    growth = [(large[n].numel() - t.numel()) // 16 for n, t in small.items() if n in large]
                    if max(growth, default=0) > 0:
                        size = ((1 << 31) // max(growth) // 16 + 1) * 16 + 16
                        if not self.kernel.allows(sample.case | {key: size}):
                            continue
                        # Copies of the arguments, both results, and a reference's float32 temporaries.
                        if 26 * size * sum(growth) > gpu_bytes * 1.6:
                            return Skip(SkipReason.OUT_OF_MEMORY, "environment", "it does not fit the GPU's memory")
                        return self._spec(sample.case | {key: size}, Mutation.PAST_INT32)
        return Skip(SkipReason.NOT_APPLICABLE, "harness", "no size in `vary` makes an input that large")
