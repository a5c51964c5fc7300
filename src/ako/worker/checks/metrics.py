"""Measures the error between two tensors, and describes where it lies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ako.worker.arguments import bits

_PIECE = 1 << 25


@dataclass(frozen=True)
class ErrorScale:
    """How to measure a result of one dtype."""

    dtype: torch.dtype
    rtol: float = 0.0
    atol: float = 0.0
    codes: bool = False  # count in steps of the 8-bit type
    generated: bool = False  # atol grows with the values, and where the reference is NaN anything goes


@dataclass(frozen=True)
class Errors:
    excess: float = 0.0  # the largest error, in units of the tolerance
    norm: float = 0.0  # the norm of the errors over the norm of the values
    outlier: float = 0.0  # the largest error over the size of its element and row
    slope: float = 0.0  # by how much the values are scaled
    offset: float = 0.0  # by how much they are shifted, over their mean size
    share: float = 0.0  # of elements that differ
    weight: float = 1.0  # how many elements the norm rests on, in effect


@dataclass(frozen=True)
class _Piece:
    row: int
    column: int
    got: torch.Tensor
    want: torch.Tensor


def _as_rows(tensor: torch.Tensor) -> torch.Tensor:
    tensor = (
        torch.view_as_real(tensor.resolve_conj()).flatten(-2 if tensor.dim() else 0) if tensor.is_complex() else tensor
    )
    sizes = [size for size in tensor.shape if size != 1]
    return tensor.detach().reshape(-1, sizes[-1] if sizes else 1)


def _pieces(got: torch.Tensor, want: torch.Tensor) -> Iterator[_Piece]:
    got, want = _as_rows(got), _as_rows(want)
    rows, columns = got.shape
    step = max(1, _PIECE // columns)
    for row in range(0, rows, step):
        for column in range(0, columns, _PIECE):
            window = slice(row, row + step), slice(column, column + _PIECE)
            yield _Piece(row, column, got[window], want[window].to(got.device))


def _steps(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return the place of each value in the order of an 8-bit type."""
    if not dtype.is_floating_point:
        return tensor.double()
    code = bits(tensor.to(dtype)).double()
    return torch.where(tensor.float().isnan(), math.nan, torch.where(code >= 128, 128 - code, code))


def _gaps(piece: _Piece, scale: ErrorScale) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return each element's error, its finite expected value, and its error over the tolerance and over its size."""
    if scale.codes:
        got, want = _steps(piece.got, scale.dtype), _steps(piece.want, scale.dtype)
    elif piece.got.is_floating_point():
        got, want = piece.got.double(), piece.want.double()
    else:  # subtract first: float64 cannot tell large integers apart
        want = piece.want.double()
        gap = (piece.got.long() - piece.want.long()).double()
        return gap, want, (gap.abs() / (scale.atol + scale.rtol * want.abs())).nan_to_num(0, math.inf), gap * 0
    settled = (got == want) | (want.isnan() if scale.generated else want.isnan() & got.isnan())
    if scale.dtype.is_floating_point and not scale.codes:
        kind = torch.finfo(scale.dtype)
        overflow_limit = kind.max * (0.5 if scale.generated else 1 - kind.eps)
        settled |= (got * want.sign() == math.inf) & (
            want.abs() >= overflow_limit
        )  # an intermediate may overflow there
        subnormal = (
            kind.tiny * kind.eps if kind.tiny > 1e-10 else kind.tiny
        )  # GPUs may flush the wide types' subnormals
    else:
        subnormal = 0.0
    gap = (got - want).masked_fill_(settled, 0).nan_to_num_(math.inf, math.inf, -math.inf)
    want = want.nan_to_num(0, 0, 0)
    size, distance = want.abs(), gap.abs()
    typical = torch.linalg.vector_norm(want, dim=1, keepdim=True) / math.sqrt(want.shape[1])
    allowed = size * scale.rtol + (typical.clamp(min=1) if scale.generated and not scale.codes else 1) * scale.atol
    excess = (distance / allowed).nan_to_num_(0, math.inf)
    if subnormal:
        gap = gap - gap.clamp(-subnormal, subnormal)
    outlier = (gap.abs() / (size + typical.masked_fill(typical == 0, math.inf))).nan_to_num_(0, math.inf)
    return gap, want, excess, outlier


def measure(got: torch.Tensor, want: torch.Tensor, scale: ErrorScale) -> Errors:
    if not got.numel():
        return Errors()
    parts = []
    for piece in _pieces(got, want):
        gap, value, excess, outlier = _gaps(piece, scale)
        square = value * value
        sums = [gap * gap, square, square * square, gap * value, gap, value.abs()]
        parts.append(torch.stack([excess.max(), outlier.max(), (gap != 0).sum().double(), *(s.sum() for s in sums)]))
    table = torch.stack(parts).tolist()
    excess_, outlier_ = (max(row[index] for row in table) for index in (0, 1))
    differing, errors, squares, fourths, along, total, sizes = (
        sum(column) for column in list(zip(*table, strict=True))[2:]
    )
    if not 0 < squares < math.inf:
        return Errors(excess_, share=differing / got.numel())
    weight = max(1.0, squares / fourths * squares) if 0 < fourths < math.inf else 1.0
    norm = math.sqrt(errors / squares)
    return Errors(excess_, norm, outlier_, along / squares, total / sizes, differing / got.numel(), weight)


def _span(marked: torch.Tensor, unit: str) -> str | None:
    found, total = marked.nonzero().flatten(), len(marked)
    count = len(found)
    if count in (0, total):
        return None
    first, last = int(found[0]), int(found[-1])
    several = f"{count:,} {unit}s" if count > 1 else unit
    if last - first + 1 == count:
        if last == total - 1 or first == 0:
            return f"only the {'last' if last == total - 1 else 'first'} {several}"
        return f"only {unit} {first}" if count == 1 else f"only {unit}s {first} to {last}"
    if count > 3 and len(steps := found.diff().unique()) == 1:
        return f"only every {int(steps[0])} {unit}s from {unit} {first}"
    return f"only from {unit} {first} on" if first > total // 2 and count > 20 else None


def locate(
    got: torch.Tensor, want: torch.Tensor, scale: ErrorScale, outlier_limit: float | None = None
) -> tuple[str, str]:
    """Return the worst element, and where the errors over the tolerance lie, or else those over `outlier_limit`."""
    rows, columns = (torch.zeros(size, dtype=torch.bool, device=got.device) for size in _as_rows(got).shape)
    count, highest, worst = 0, -1.0, ""
    for piece in _pieces(got, want):
        _, _, excess, outlier = _gaps(piece, scale)
        badness = excess if outlier_limit is None else outlier
        bad = badness > (1 if outlier_limit is None else outlier_limit)
        count += int(bad.sum())
        rows[piece.row : piece.row + bad.shape[0]] |= bad.any(1)
        columns[piece.column : piece.column + bad.shape[1]] |= bad.any(0)
        row, column = divmod(int(badness.argmax()), bad.shape[1])
        if float(badness[row, column]) > highest:
            highest = float(badness[row, column])
            flat = ((piece.row + row) * len(columns) + piece.column + column) // (2 if got.is_complex() else 1)
            index: list[int] = []
            for size in reversed(got.shape):
                flat, place = divmod(flat, size)
                index.insert(0, place)
            found, expected = (side[row, column].item() for side in (piece.got, piece.want))
            style = ".7g" if got.is_floating_point() or got.is_complex() else ""
            worst = f"at {index}: {found:{style}}, expected {expected:{style}}"
    spans = [_span(rows, "row"), _span(columns, "column" if len(rows) > 1 else "element")]
    return worst, ", ".join(filter(None, [*spans, f"{count:,} of {got.numel():,} elements"]))
