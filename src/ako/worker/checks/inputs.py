"""Makes the whole of an input: the harness's arguments, an optional one, and the gradients for a backward pass."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ako.common.records.ids import Mutation
from ako.common.records.inputs import InputSpec
from ako.worker.arguments import GRADIENT, RESULT, Arguments, belongs, is_dense, same_bits
from ako.worker.calls import Results
from ako.worker.checks import defaults, integers, mutations
from ako.worker.checks.guarded import Guards
from ako.worker.compat.triton import intercept_launches
from ako.worker.faults import Finding, Skipped, Unsupported, Wrong
from ako.worker.loaded_task import LoadedTask

_DRAWS = 6
_DRAWS_FOR_LENGTH = 16
_SEED_STEP = 7919  # far from the seeds that other checks derive


def _try_baseline(guards: Guards, arguments: Arguments) -> tuple[Results, set[str]]:
    """Return the baseline's results, for their shapes, and the arguments that it changed."""
    task = guards.task
    if not task.can_launch:
        given = arguments.for_side(task.baseline)
        with task.running(task.baseline), intercept_launches(lambda *_: None):
            return task.call.results(given, task.invoke(task.baseline, given)), set()
    call = guards.call(task.baseline, replace(arguments, scratch=tuple(arguments.values)))
    after = call.given.tensors()
    return call.results, {name for name, old in arguments.tensors().items() if not same_bits(old, after.get(name, old))}


def _has_own_backward(results: Results) -> bool:
    """Tell whether a torch.autograd.Function made any of these, which shows that the code is meant for training."""
    nodes, seen = [leaf.grad_fn for leaf in results.values() if is_dense(leaf)], set()
    while nodes:
        if (node := nodes.pop()) and node not in seen:
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
    return any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in seen)


def _requiring_gradients(task: LoadedTask, arguments: Arguments) -> Arguments:
    def visit(name: str, leaf: Any) -> Any:
        written = belongs(name, [*task.kernel.mutates, *arguments.scratch])
        if is_dense(leaf) and leaf.is_floating_point() and leaf.itemsize > 1 and not written:
            return leaf.requires_grad_()
        return leaf

    return arguments.cloned().map(visit)


def _with_upstream(guards: Guards, arguments: Arguments) -> Arguments:
    """Add a gradient for each of the baseline's results that takes one."""
    task, spec = guards.task, guards.spec
    results, written = _try_baseline(guards, arguments)
    if spec.mutation == Mutation.REQUIRES_GRAD and not _has_own_backward(results):
        raise Unsupported("the baseline has no backward pass of its own")
    task.harness.seed(spec.seed + 3)
    upstream = {
        GRADIENT + name: torch.randn(leaf.shape, dtype=leaf.dtype, device=leaf.device)
        for name, leaf in results.items()
        if name.startswith(RESULT) and is_dense(leaf) and leaf.requires_grad and leaf.itemsize > 1
    }
    if not upstream:
        return arguments
    if spec.mutation == Mutation.EXPANDED and spec.argument in upstream:
        upstream[spec.argument].fill_(0.75)
    training = replace(arguments, values=arguments.values | upstream)
    try:
        overwritten = _try_baseline(guards, training)[1] - written  # a backward pass often reuses what it was given
    except Wrong as wrong:
        task.require_context(wrong)
        if spec.origin == "case":
            task.channel.warn(f"Gradients are not checked. In the baseline's backward pass, {wrong.failure.message}.")
        return arguments
    reused = sorted(name for name in overwritten if not belongs(name, task.kernel.mutates))
    return replace(training, scratch=(*arguments.scratch, *reused))


def _without_coincidences(task: LoadedTask, spec: InputSpec) -> Arguments:
    """Draw again where lengths seem to be those of packed sequences. They may add up to a size by chance."""
    arguments = task.harness.inputs(spec)
    if spec.origin != "generated" or spec.mutation == Mutation.PAST_INT32:
        return arguments
    for draw in range(1, _DRAWS):
        if not (doubtful := integers.packed_lengths(arguments).keys() - task.always_packed):
            return arguments
        other = task.harness.inputs(replace(spec, seed=spec.seed + draw * _SEED_STEP))
        if integers.packed_lengths(other).keys() < integers.packed_lengths(arguments).keys():
            arguments = other
    task.always_packed |= doubtful & integers.packed_lengths(arguments).keys()
    return arguments


def _draw(task: LoadedTask, spec: InputSpec) -> Arguments:
    """Draw the harness's arguments. To replay a graph, take the longest sequences of several draws.

    A graph that has frozen a length, or a number of blocks or splits, may still be right on short ones.
    """
    arguments = _without_coincidences(task, spec)
    if spec.mutation == Mutation.GRAPH_NEW_VALUES and integers.indices(arguments, task.kernel.fixed):
        for draw in range(1, _DRAWS_FOR_LENGTH):
            with suppress(Skipped):  # a draw that fails must not cost the check
                other = _without_coincidences(task, replace(spec, seed=spec.seed + draw * _SEED_STEP))
                arguments = max(arguments, other, key=integers.magnitude)
    return arguments


def make(task: LoadedTask, spec: InputSpec, limit: float = math.inf, backward: bool = True) -> Arguments:
    """Return an input before any mutation of its values or layout. `limit` bounds the interpreter's work."""
    arguments, guards = _draw(task, spec), Guards(task, spec, limit)
    try:
        if spec.mutation == Mutation.OTHER_DEFAULT:
            arguments = defaults.apply(arguments, spec, lambda: _try_baseline(guards, arguments)[0])
        if spec.mutation in integers.SENTINELS:
            arguments = mutations.with_likely_tokens(arguments, str(spec.argument), task.kernel.unchanged)
        if spec.mutation == Mutation.REQUIRES_GRAD:
            arguments = _requiring_gradients(task, arguments)
        if spec.mutation == Mutation.FROZEN:
            arguments = arguments.cloned()
            arguments.tensors()[str(spec.argument)].requires_grad_(False)
        trains = task.kernel.grad and any(tensor.requires_grad for tensor in arguments.tensors().values())
        if trains and backward and spec.mutation != Mutation.FORWARD_ONLY:
            return _with_upstream(guards, arguments)
    except Wrong as wrong:
        raise Finding.of_baseline(wrong.failure) from wrong
    return arguments
