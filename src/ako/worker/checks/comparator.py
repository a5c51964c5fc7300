"""Compares a solution's results with the expected values, relative to the baseline's own error."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from ako.common.records.cases import dtype_name
from ako.common.records.ids import Check
from ako.common.records.kernel import DEFAULT_BOUNDS, Kernel, Tolerance
from ako.worker.arguments import RESULT, belongs, bits, is_gradient, same_bits
from ako.worker.calls import Results
from ako.worker.checks.metrics import Errors, ErrorScale, locate, measure
from ako.worker.faults import Wrong

# Up and down are opposites. They scale each value, and so leave zeros where they are.
Perturbation = Literal["float32", "own type", "up", "down", "far up", "far down", "zeros"]
_DEFAULTS = {getattr(torch, name): bounds for name, bounds in DEFAULT_BOUNDS.items()}
_NORM_FACTOR = 3.0  # two more roundings make it 1.7, and a sum kept in the result's own type 5 or more
_OUTLIER_FACTOR = 8.0
_ONE_ROUNDING = 0.21  # the norm of its errors, in units of the type's epsilon
_ARITHMETIC = {torch.float64: 1e-12}  # what another order of summation or a fast exp costs; in float32, 2e-5
_MAX_FLIPPED_SHARE = 0.005
_MAX_BASELINE_ERROR = 0.25
_MANY_ROUNDINGS = 8.0  # the norm of their errors, in units of the type's epsilon


def _tensor(leaf: Any) -> torch.Tensor | None:
    if isinstance(leaf, float):
        return torch.tensor(leaf, dtype=torch.float32)
    if isinstance(leaf, torch.Tensor):
        return leaf if leaf.layout == torch.strided else leaf.to_dense()
    return None


def _real(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype


def _floor(dtype: torch.dtype, share_of_eps: float) -> float:
    return max(torch.finfo(dtype).eps * share_of_eps, _ARITHMETIC.get(dtype, 2e-5))


def _norm_factor(errors: Errors, least: float = _NORM_FACTOR) -> float:
    return least + 12 / math.sqrt(errors.weight)  # a norm over few elements varies a lot


def _strides(tensor: torch.Tensor) -> list[int]:
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _forward(results: Results) -> set[str]:
    return {name for name in results if not is_gradient(name)}


def require_same_form(got: Results, baseline: Results, strides: bool) -> None:
    if _forward(got) != _forward(baseline):
        found, expected = (", ".join(sorted(_forward(side))) or "nothing" for side in (got, baseline))
        raise Wrong(Check.STRUCTURE, f"it gives {found}, where the baseline gives {expected}")
    for name, model in baseline.items():
        if name not in got:
            raise Wrong(Check.GRADIENT, "its result carries no gradient, and the baseline's does")
        leaf = got[name]
        if type(leaf).__name__ != type(model).__name__ and not {type(leaf), type(model)} <= {
            torch.Tensor,
            torch.nn.Parameter,
        }:
            raise Wrong(Check.TYPE, f"{name} is a {type(leaf).__name__}, not a {type(model).__name__}")
        if isinstance(model, torch.Tensor):
            for aspect in (Check.SHAPE, Check.DTYPE, Check.DEVICE, Check.LAYOUT):
                if (found := getattr(leaf, aspect)) != (expected := getattr(model, aspect)):
                    shown = [list(value) if isinstance(value, tuple) else value for value in (found, expected)]
                    raise Wrong(aspect, f"{name} has {aspect} {shown[0]}, not {shown[1]}")
            special = strides and not is_gradient(name) and model.layout == torch.strided and not model.is_contiguous()
            if special and _strides(leaf) != _strides(model):
                raise Wrong(Check.STRIDES, f"{name} has strides {list(leaf.stride())}, not {list(model.stride())}")
        elif isinstance(model, int | str | tuple | torch.dtype) and leaf != model:
            raise Wrong(Check.VALUE, f"{name} is {leaf!r}, not {model!r}")


@dataclass
class Comparator:
    kernel: Kernel
    baseline: Results
    want: Results
    generated: bool
    quantised: bool  # whether 8-bit integers may be codes for rounded floats
    perturbed: Callable[[Perturbation], Results | None]  # the expected values for inputs that are off by one rounding

    def __post_init__(self) -> None:
        self._perturbed = functools.cache(self.perturbed)
        self._theirs: dict[str, Errors] = {}
        self._pairs = {
            name: (model, want)
            for name, leaf in self.baseline.items()
            if (model := _tensor(leaf)) is not None and (want := _tensor(self.want.get(name, leaf))) is not None
        }

    def _bounds(self, name: str, dtype: torch.dtype) -> Tolerance:
        table = self.kernel.tolerance
        own = [bounds for key, bounds in table.items() if belongs(name, [key])]
        shared = table.get("*") if dtype.is_floating_point and dtype.itemsize > 1 else None
        return own[0] if own else table.get(dtype_name(str(dtype)) or "") or shared or Tolerance()

    def _is_relative(self, name: str) -> bool:
        """Tell whether the tolerance grows with the values. A task's own is not set for them, nor for gradients."""
        return self.generated or is_gradient(name)

    def scale(self, name: str) -> ErrorScale:
        dtype = _real(self._pairs[name][0].dtype)
        bounds = self._bounds(name, dtype)
        coded = dtype.is_floating_point or (self.quantised and dtype != torch.bool)
        if dtype.itemsize == 1 and coded and bounds.rtol is None and bounds.atol is None:
            return ErrorScale(dtype, atol=1, codes=True, generated=self.generated)
        rtol, atol = _DEFAULTS.get(dtype, _DEFAULTS[torch.float32]) if dtype.is_floating_point else (0.0, 0.0)
        rtol, atol = (default if own is None else own for own, default in ((bounds.rtol, rtol), (bounds.atol, atol)))
        return ErrorScale(dtype, rtol, atol, generated=self._is_relative(name))

    def _unavoidable(self, name: str, perturbation: Perturbation = "float32") -> Errors:
        """Estimate the errors that come from the problem's own conditioning, and from ties in rounding."""
        return self._errors_of(name, _tensor((self._perturbed(perturbation) or {}).get(name)))

    def _noise(self, name: str) -> Errors:
        """Estimate the rounding errors in the expected values. Opposite moves of the inputs cancel all but those."""
        up, down = (_tensor((self._perturbed(move) or {}).get(name)) for move in ("far up", "far down"))
        if up is None or down is None or up.shape != down.shape:
            return Errors()
        return self._errors_of(name, (up + down) / 2)

    def _errors_of(self, name: str, perturbed: torch.Tensor | None) -> Errors:
        want = self._pairs[name][1]
        errors = (
            measure(perturbed, want, self.scale(name))
            if perturbed is not None and perturbed.shape == want.shape
            else None
        )
        return errors if errors and math.isfinite(errors.norm) else Errors()

    def _cancellation(self, name: str, errors: Errors, theirs: Errors) -> Errors:
        """Estimate the error allowed in single elements. Where large terms cancel, one more rounding shows in a few.

        That is granted only on generated inputs, and to a result that is accurate as a whole.
        """
        accurate = errors.norm <= _norm_factor(errors) * max(theirs.norm, _floor(self.scale(name).dtype, _ONE_ROUNDING))
        return self._unavoidable(name, "own type" if self._is_relative(name) and accurate else "float32")

    def check_baseline(self) -> None:
        """Raise Wrong if the baseline itself does not match the expected values."""
        silent = self.kernel.mutates and any(side.get(RESULT, 0) is None for side in (self.baseline, self.want))
        if _forward(self.baseline) != _forward(self.want) and not silent:
            found, expected = (", ".join(side) or "nothing" for side in (self.baseline, self.want))
            raise Wrong(Check.STRUCTURE, f"it gives {found}, where the reference gives {expected}")
        for name, leaf in self.baseline.items():
            if (_tensor(leaf) is None) != (_tensor(self.want.get(name, leaf)) is None) and not silent:
                raise Wrong(Check.TYPE, f"{name} is a {type(leaf).__name__}, and the reference's is not")
        for name, (model, want) in self._pairs.items():
            if model.shape != want.shape:
                raise Wrong(
                    Check.SHAPE, f"{name} has shape {list(model.shape)}, and the reference's {list(want.shape)}"
                )
            scale = self.scale(name)
            errors = self._theirs[name] = Errors() if want is model else measure(model, want, scale)
            self._within_tolerance(name, model, errors, 1.0)
            if scale.codes:
                self._few_flips(name, model, errors, Errors())
            elif errors.norm > _MAX_BASELINE_ERROR and scale.dtype.is_floating_point:
                raise Wrong(Check.ACCURACY, f"{name} has a relative L2 error of {errors.norm:.1e}")

    def _unlike_baseline(self, got: Results) -> Iterator[tuple[str, torch.Tensor]]:
        for name, (model, _) in self._pairs.items():
            tensor = _tensor(got[name])
            assert tensor is not None
            if not same_bits(tensor, model):
                yield name, tensor

    def check(self, got: Results, strides: bool) -> dict[str, tuple[Errors, Errors]]:
        """Raise Wrong unless `got` is right. Returns its errors and the baseline's, for the floats that differ."""
        require_same_form(got, self.baseline, strides)
        differing = {}
        for name, tensor in self._unlike_baseline(got):
            (model, want), scale = self._pairs[name], self.scale(name)
            if self.kernel.exact:
                _require_exact(name, tensor, model)
                continue
            errors, theirs = measure(tensor, want, scale), self._theirs[name]
            rounded = scale.dtype.is_floating_point and not scale.codes
            slack = max(1.0, _NORM_FACTOR * theirs.excess) if self._is_relative(name) and rounded else 1.0
            if self._is_relative(name) and rounded and slack < errors.excess < math.inf:
                slack = max(slack, _NORM_FACTOR * self._cancellation(name, errors, theirs).excess)
            self._within_tolerance(name, tensor, errors, slack)
            if scale.codes:
                self._few_flips(name, tensor, errors, theirs)
            elif rounded:
                self._accurate(name, tensor, errors, theirs)
                differing[name] = errors, theirs
        return differing

    def as_accurate(self, got: Results) -> dict[str, tuple[Errors, Errors]]:
        """Return the errors as `check` does, or none if `got` is less accurate than a baseline that only rounds."""
        differing = {}
        for name, tensor in self._unlike_baseline(got):
            (model, want), scale = self._pairs[name], self.scale(name)
            if scale.codes or not scale.dtype.is_floating_point or want.shape != model.shape:
                return {}
            errors, theirs = differing[name] = measure(tensor, want, scale), measure(model, want, scale)
            is_rounding = theirs.norm <= _floor(scale.dtype, _MANY_ROUNDINGS) and math.isfinite(theirs.excess)
            allowed = _norm_factor(errors, 1.25) * max(theirs.norm, _floor(scale.dtype, _ONE_ROUNDING))
            if not (is_rounding and errors.norm <= allowed and errors.excess <= max(1.0, 2 * theirs.excess)):
                return {}
        return differing

    def _within_tolerance(self, name: str, got: torch.Tensor, errors: Errors, slack: float) -> None:
        if errors.excess > slack:
            scale = self.scale(name)
            complaint = f"is outside the tolerance (rtol {scale.rtol:g}, atol {scale.atol:g})"
            if scale.codes or not (scale.rtol or scale.atol):
                complaint = "has codes that are off by more than one" if scale.codes else "has other values"
            raise Wrong(Check.TOLERANCE, f"{name} {complaint}", *locate(got, self._pairs[name][1], scale))

    def _few_flips(self, name: str, got: torch.Tensor, errors: Errors, theirs: Errors) -> None:
        allowed = _MAX_FLIPPED_SHARE + 2 / max(got.numel(), 1) + _NORM_FACTOR * theirs.share
        if errors.share > allowed and errors.share > allowed + _NORM_FACTOR * self._unavoidable(name).share:
            place = locate(got, self._pairs[name][1], replace(self.scale(name), atol=0.5))
            raise Wrong(
                Check.CODES,
                f"{errors.share:.1%} of the codes in {name} are off by one, over {_MAX_FLIPPED_SHARE:.1%}",
                *place,
            )

    def _accurate(self, name: str, got: torch.Tensor, errors: Errors, theirs: Errors) -> None:
        scale = self.scale(name)
        granted = self._bounds(name, scale.dtype).relative or 0.0

        def limits(known: Errors) -> tuple[float, float]:
            norm = max(theirs.norm, known.norm, _floor(scale.dtype, _ONE_ROUNDING))
            outlier = max(theirs.outlier, known.outlier, _floor(scale.dtype, 0.5))
            return max(_norm_factor(errors) * norm, granted), _OUTLIER_FACTOR * max(outlier, granted)

        norm, outlier = limits(Errors())
        if errors.norm > norm or errors.outlier > outlier:
            norm, outlier = limits(self._unavoidable(name))[0], limits(self._cancellation(name, errors, theirs))[1]
        if self.generated and (errors.norm > norm or errors.outlier > outlier):
            norm, outlier = map(max, (norm, outlier), limits(self._noise(name)))
        if errors.norm > norm:
            complaint = f"has a relative L2 error of {errors.norm:.1e} (baseline {theirs.norm:.1e})"
            outlier = min(outlier, norm / 2)
        elif errors.outlier > outlier:
            complaint = f"has a maximum relative error of {errors.outlier:.1e} (baseline {theirs.outlier:.1e})"
        else:
            return
        raise Wrong(Check.ACCURACY, f"{name} {complaint}", *locate(got, self._pairs[name][1], scale, outlier))

    def bias_floor(self, name: str) -> float:
        dtype = self.scale(name).dtype
        return max(_floor(dtype, 1 / 16), self._bounds(name, dtype).relative or 0.0)

    def worst(self, name: str, got: Results) -> tuple[str, str]:
        return locate(torch.as_tensor(got[name]), self._pairs[name][1], self.scale(name), self.bias_floor(name))


def plain_comparator(kernel: Kernel, want: Results) -> Comparator:
    """Return a comparator that holds results to these ones, within rounding."""
    comparator = Comparator(kernel, want, want, generated=True, quantised=False, perturbed=lambda _: None)
    comparator.check_baseline()
    return comparator


def _require_exact(name: str, got: torch.Tensor, model: torch.Tensor) -> None:
    if got.is_floating_point():  # NaNs need not agree in their payload
        got = torch.where(got.float().isnan() & model.float().isnan(), bits(model), bits(got)).view(got.dtype)
    if not same_bits(got, model):
        worst, where = locate(got, model, ErrorScale(_real(got.dtype)))
        if where.startswith("0 of"):
            worst, where = locate(bits(got), bits(model), ErrorScale(torch.int64))[0], "only the signs of zeros"
        raise Wrong(Check.EXACT, f"{name} is not bit for bit what the baseline gives", worst, where)
