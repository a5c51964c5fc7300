"""Tells a fault from a jump. On hard values, one rounding may decide which key a softmax picks, and so a whole row."""

from collections.abc import Callable

import torch

from ako.worker.calls import Results
from ako.worker.checks import expected

_JUMP = 0.1  # the relative error of a row that no rounding error reaches
_DRAWS = 16


def _row_norms(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().double().square().sum(-1, keepdim=True).sqrt()


def _distances(first: Results, second: Results) -> dict[str, torch.Tensor]:
    return {
        name: _row_norms(leaf.double() - second[name].double())
        for name, leaf in first.items()
        if expected.is_wide_float(leaf) and expected.alike(leaf, second.get(name))
    }


def rows(got: Results, want: Results) -> expected.Masks:
    """Return the rows that are far from the expected ones, and finite."""
    found = {
        name: distance.isfinite() & (distance > _JUMP * _row_norms(want[name]))
        for name, distance in _distances(got, want).items()
    }
    return {name: mask for name, mask in found.items() if mask.any()}


def as_far(got: Results, baseline: Results, want: Results) -> bool:
    """Tell whether the baseline jumps too, and in every result is at least a third as far off as `got`."""
    ours, theirs = _distances(got, want), _distances(baseline, want)
    return bool(rows(baseline, want)) and all(ours[name].norm() <= 3 * theirs[name].norm() for name in ours)


def _are_few(masks: expected.Masks) -> bool:
    return all(mask.float().mean() <= 0.5 for mask in masks.values())


def explained(got: Results, want: Results, perturbed: Callable[[], Results | None]) -> expected.Masks:
    """Return the rows that have jumped, if one rounding of the inputs can move each of them a third as far.

    Where that moves most rows, as with a large mean, the inputs' exact values matter, and nothing is excused.
    """
    jumped, off = rows(got, want), _distances(got, want)
    if not jumped or not _are_few(jumped):
        return {}
    left = dict(jumped)
    for _ in range(_DRAWS):
        if not (moved := perturbed()) or not _are_few(rows(moved, want)):
            break
        for name, distance in _distances(moved, want).items():
            if name in left:
                left[name] = left[name] & ~(distance.isfinite() & (3 * distance >= off[name]))
        if not any(mask.any() for mask in left.values()):
            return jumped
    return {}
