"""Uses a kernel as a server does: in a CUDA graph, and behind a producer that signals early.

Each function returns the check for a side, once the baseline has passed it.
"""

from contextlib import suppress
from dataclasses import replace

import torch

from ako.common.records.cases import is_size, volume
from ako.common.records.ids import Check, Mutation
from ako.common.records.inputs import InputSpec
from ako.worker import roles
from ako.worker.arguments import Arguments, address, is_dense, same_bits, storage_bytes
from ako.worker.calls import Results
from ako.worker.checks import inputs, integers, mutations
from ako.worker.checks.guarded import Call, Guards
from ako.worker.checks.pools import Attempt, supported
from ako.worker.checks.trial import Trial
from ako.worker.devices import cuda_graphs
from ako.worker.faults import Skipped, Unsupported, Wrong
from ako.worker.guards.memory import NAN
from ako.worker.loading.sides import Side


def _dummies(trial: Trial) -> Arguments:
    """Return what a server might capture with: other floats, and the shortest sequences."""
    kernel, spec = trial.task.kernel, replace(trial.spec, mutation=Mutation.SMALL, argument=None)
    return integers.shortest(mutations.apply(trial.arguments, spec, kernel.unchanged), kernel.fixed)


def _other_sizes(trial: Trial) -> list[tuple[Guards, Arguments]]:
    """Return ever larger inputs that the baseline takes. Under --full they outgrow any workspace that it has so far."""
    task, kernel, found = trial.task, trial.task.kernel, []
    largest = max(kernel.cases, key=volume)
    case = largest if task.job.depth == "full" else trial.spec.case
    for key in [key for key in kernel.vary if is_size(case.get(key))][:1]:
        for size in (2 * case[key], 4 * case[key]):
            spec = InputSpec(case | {key: min(size, kernel.bounds.get(key, (0, size))[1])}, trial.spec.seed)
            with suppress(Skipped, Wrong, torch.OutOfMemoryError):
                guards, arguments = Guards(task, spec), inputs.make(task, spec)
                guards.call(task.baseline, arguments)
                found.append((guards, arguments))
    return found


def _replay(graph: torch.cuda.CUDAGraph, trial: Trial, warm: Call, results: Results) -> None:
    given = warm.given.storages()
    for leaf in results.values():
        if is_dense(leaf) and leaf.is_cuda and address(leaf) not in given:
            storage_bytes(leaf).fill_(trial.poison)
    warm.memory.refill(trial.arguments)
    graph.replay()
    torch.cuda.synchronize()


def graph(trial: Trial) -> Attempt:
    task, new_values = trial.task, trial.spec.mutation != Mutation.GRAPH
    first = _dummies(trial) if new_values else trial.arguments
    others = [] if new_values else _other_sizes(trial)
    varies: dict[str, bool] = {}  # by side: whether a second replay gives other results

    def attempt(side: Side) -> None:
        earlier = [guards.call(side, arguments).memory for guards, arguments in others[:1]]
        torch.cuda.synchronize()
        with torch.cuda.stream(cuda_graphs.stream()):
            warm = trial.guards.call(side, first)
        with task.running(side):
            try:
                captured, returned = cuda_graphs.capture(lambda: task.invoke(side, warm.given))
            except cuda_graphs.NotCapturable as reason:
                raise Wrong(Check.CUDA_GRAPH, f"it cannot be captured in a CUDA graph: {reason}") from reason
        results = task.call.results(warm.given, returned)
        for guards, arguments in others:
            guards.call(side, arguments)
        freed = {name: data for memory in (*earlier, warm.memory) for name, data in memory.freed().items()}
        for data in freed.values():
            data.fill_(NAN)
        task.channel.running(side.name, f"checking {trial.spec.name}", trial.spec)
        with task.running(side, Check.CUDA_GRAPH, "replayed from a CUDA graph, it raised"):
            _replay(captured, trial, warm, results)
        if name := next((name for name, data in freed.items() if (data != NAN).any()), None):
            raise Wrong(Check.CUDA_GRAPH, f"its CUDA graph writes to {name}, which a call at another size has freed")
        try:
            trial.check(results)
        except Wrong as wrong:
            trial.check(trial.call(side).results)
            message = f"replayed from a CUDA graph, {wrong.failure.message}"
            wrong.failure = replace(wrong.failure, check=Check.CUDA_GRAPH, message=message)
            raise
        if task.kernel.random:
            kept = {name: leaf.clone() for name, leaf in results.items() if is_dense(leaf)}
            _replay(captured, trial, warm, results)
            varies[side.name] = not all(same_bits(leaf, results[name]) for name, leaf in kept.items())
            if varies["baseline"] and not varies[side.name] and sum(map(torch.numel, kept.values())) >= 64:
                raise Wrong(Check.CUDA_GRAPH, "each replay of its CUDA graph draws the same random numbers")

    return supported(trial, attempt)


def early_producer(trial: Trial) -> Attempt:
    """Only activations arrive late: a kernel may read its weights before it waits."""
    from ako.worker.languages.triton.producer import copy_late

    task = trial.task
    if torch.cuda.get_device_capability() < (9, 0):
        raise Unsupported("this GPU has no programmatic dependent launch")
    found, tensors = roles.of(task, trial.spec.case, trial.arguments), trial.arguments.tensors()
    late = [name for name, role in found.items() if role == "activation" and tensors[name].is_cuda]

    def attempt(side: Side) -> None:
        trial.check(trial.call(side).results)
        for name in late:
            given = trial.arguments.cloned(side)  # unguarded, since filling a guard band would be a launch between
            data = storage_bytes(given.tensors()[name])
            saved = data.clone()
            data.fill_(NAN if tensors[name].is_floating_point() else 0)
            copy_late(saved, data)
            with task.running(side):
                results = task.call.results(given, task.invoke(side, given))
                torch.cuda.synchronize()
            try:
                trial.check(results)
            except Wrong as wrong:
                raise Wrong(Check.PDL, f"it reads {name} before it has waited for the kernel that writes it") from wrong

    return supported(trial, attempt)
