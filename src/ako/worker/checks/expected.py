"""Fills in from the baseline what a reference leaves open, and masks what the baseline leaves unwritten."""

from typing import Any

import torch

from ako.worker.arguments import filled_with, is_dense
from ako.worker.calls import Results

Masks = dict[str, torch.Tensor]


def alike(first: Any, second: Any) -> bool:
    return is_dense(first) and is_dense(second) and (first.shape, first.device) == (second.shape, second.device)


def is_wide_float(leaf: Any) -> bool:
    return is_dense(leaf) and leaf.is_floating_point() and leaf.itemsize > 1


def unwritten(baseline: Results, poison: int) -> Masks:
    """Find the floats that still hold the poison. An integer with those bits may have been written."""
    found = {name: filled_with(leaf, poison) for name, leaf in baseline.items() if is_wide_float(leaf)}
    return {name: mask for name, mask in found.items() if mask.any()}


def taking(results: Results, baseline: Results, masks: Masks) -> Results:
    """Return `results`, with the baseline's elements where the masks are set."""
    taken = dict(results)
    for name, mask in masks.items():
        if type(leaf := results.get(name)) is torch.Tensor and alike(leaf, baseline[name]):
            chosen = torch.where(mask, baseline[name].detach().to(leaf.dtype), leaf.detach())
            taken[name] = torch.empty_like(leaf).copy_(chosen)
    return taken


def undefined(want: Results, baseline: Results, poison: int) -> Masks:
    """Find where the reference gives NaN and the baseline a number, as for a sequence without keys."""
    return {
        name: leaf.isnan() & model.isfinite() & ~filled_with(model, poison)
        for name, model in baseline.items()
        if is_wide_float(model) and is_wide_float(leaf := want.get(name, ())) and alike(leaf, model)
        if leaf.isnan().any()
    }


def tied(want: Results, nudged: list[Results]) -> Masks:
    """Find the rows in which the reference jumps when its inputs move by a hair, as a top-k does among equals."""
    masks = {}
    for name, leaf in want.items():
        if (
            is_dense(leaf)
            and leaf.itemsize > 1
            and not leaf.is_complex()
            and all(alike(leaf, o.get(name)) for o in nudged)
        ):
            bounds = {"rtol": 1e-2, "atol": 1e-3} if leaf.is_floating_point() else {"rtol": 0.0, "atol": 0.0}
            jumps = torch.stack(
                [~torch.isclose(o[name].double(), leaf.double(), equal_nan=True, **bounds) for o in nudged]
            ).any(0)
            if jumps.any():
                masks[name] = jumps.any(-1, keepdim=True) if leaf.dim() > 1 else jumps
    return masks
