"""Input mutations, which make a hard input out of an ordinary one.

Integer tensors keep their values, so indices stay valid.
"""

from collections.abc import Callable
from typing import Any

import torch

from ako.common.records.ids import Mutation
from ako.common.records.inputs import InputSpec
from ako.worker.arguments import Arguments, address, belongs, is_dense, over

Change = Callable[[torch.Tensor, torch.dtype], torch.Tensor]


def _rows(values: torch.Tensor, choices: list[float]) -> torch.Tensor:
    picks = torch.randint(
        len(choices), (*values.shape[:-1], 1) if values.dim() > 1 else values.shape, device=values.device
    )
    return values * torch.tensor(choices, device=values.device)[picks]


def _spikes(values: torch.Tensor, _: torch.dtype) -> torch.Tensor:
    """Put one large value into each row: at its start, at its end or anywhere, and of either sign."""
    rows = values.reshape(-1, values.shape[-1] if values.dim() else 1).clone()
    index = torch.arange(len(rows), device=rows.device)
    anywhere = torch.randint(rows.shape[1], index.shape, device=rows.device)
    column = torch.where(index % 3 == 2, anywhere, (1 - index % 3) * (rows.shape[1] - 1))
    rows[index, column] = (1 - index % 2 * 2) * 40 * rows.nan_to_num(0, 0, 0).abs().max()
    return rows.reshape(values.shape)


def _is_wide(dtype: torch.dtype) -> bool:
    return torch.finfo(dtype).max > 1e30


VALUES: dict[Mutation, Change] = {
    Mutation.LARGE: lambda values, _: values * 300,
    Mutation.SMALL: lambda values, _: values * 1e-3,
    Mutation.ZEROS: lambda values, _: values * 0,
    Mutation.SHIFTED_UP: lambda values, _: values + 300,
    Mutation.SHIFTED_DOWN: lambda values, _: values - 300,
    Mutation.MIXED_ROWS: lambda values, _: _rows(values, [0, 1e-3, 1, 1, 100]),
    Mutation.SPIKES: _spikes,
    Mutation.NOISE: lambda values, _: torch.randn_like(values),
    Mutation.VERY_LARGE: lambda values, dtype: values * (1e6 if _is_wide(dtype) else 5e3),
    Mutation.VERY_SMALL: lambda values, dtype: values * (1e-12 if _is_wide(dtype) else 1e-4),
}
_ALL_VALUES = VALUES | {Mutation.RESCALED: lambda values, _: values * 2 ** (2 * torch.rand(()).item() - 1)}


def _blank(like: torch.Tensor, *shape: int) -> torch.Tensor:
    """Allocate the storage behind a view. Its gaps hold a large finite number, or for integers a valid index."""
    size = torch.Size(shape).numel() * like.element_size()
    data = torch.full((size,), 0x7B if like.is_floating_point() else 0, dtype=torch.uint8, device=like.device)
    return data.view(like.dtype).view(shape)


def _padded(tensor: torch.Tensor) -> torch.Tensor:
    return _blank(tensor, *tensor.shape[:-1], tensor.shape[-1] + 16)[..., :-16]


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.stride(-1) != 1:
        return _blank(tensor, *tensor.shape)
    return _blank(tensor, *tensor.mT.shape).mT


def _sliced(tensor: torch.Tensor) -> torch.Tensor:
    return _blank(tensor, tensor.shape[0], tensor.shape[1] + 3, *tensor.shape[2:])[:, :-3]


def _unaligned(tensor: torch.Tensor) -> torch.Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return _blank(tensor, span + 1).as_strided(tensor.shape, tensor.stride(), 1)


# Each with the fewest dimensions that it needs.
VIEWS: dict[Mutation, tuple[int, Callable[[torch.Tensor], torch.Tensor]]] = {
    Mutation.PADDED: (2, _padded),
    Mutation.TRANSPOSED: (2, _transposed),
    Mutation.UNALIGNED: (1, _unaligned),
    Mutation.PADDED_BATCHES: (3, _sliced),
}


def _overlaps(tensor: torch.Tensor) -> bool:
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def with_values(arguments: Arguments, fixed: list[str]) -> list[str]:
    """Return the tensors whose values may be changed, largest first. One that is all NaN is there to be written."""
    tensors = {name: t for name, t in arguments.tensors().items() if t.is_floating_point() and t.numel()}
    names = [n for n, t in tensors.items() if not belongs(n, fixed) and not t.detach().float().isnan().all()]
    return sorted(names, key=lambda name: -tensors[name].numel())


def with_views(arguments: Arguments, fixed: list[str], mutation: Mutation) -> list[str]:
    """Return the tensors that may be replaced by a view, largest first."""
    tensors = arguments.tensors()
    storages = [address(tensor) for tensor in tensors.values()]
    names = [
        name
        for name, tensor in tensors.items()
        if tensor.dim() >= VIEWS[mutation][0] and tensor.numel() > 1 and not _overlaps(tensor)
        if storages.count(address(tensor)) == 1 and not belongs(name, fixed)
    ]
    return sorted(names, key=lambda name: -tensors[name].numel())


def with_scalars(arguments: Arguments, fixed: list[str]) -> list[str]:
    return [name for name, value in arguments.values.items() if isinstance(value, float) and name not in fixed]


def change_values(tensor: torch.Tensor, change: Change) -> None:
    tensor = tensor.detach()
    if _overlaps(tensor):
        tensor = tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]
    values, limit = tensor.double() if tensor.dtype == torch.float64 else tensor.float(), torch.finfo(tensor.dtype).max
    tensor.copy_(torch.where(values.isfinite(), change(values, tensor.dtype).clamp(-limit, limit), values))


def apply(arguments: Arguments, spec: InputSpec, fixed: list[str]) -> Arguments:
    """Apply the input's mutation to its one argument, or else to all that can take it."""
    mutation = spec.mutation
    if not mutation or mutation not in (*_ALL_VALUES, *VIEWS, Mutation.OTHER_SCALAR):
        return arguments
    if mutation in _ALL_VALUES:
        arguments = arguments.cloned()  # the harness may hand out the same tensor again
        tensors = arguments.tensors()
        for name in [spec.argument] if spec.argument else with_values(arguments, fixed):
            change_values(tensors[name], _ALL_VALUES[mutation])
        return arguments

    def visit(name: str, leaf: Any) -> Any:
        if name != spec.argument:
            return leaf
        if mutation == Mutation.OTHER_SCALAR:
            return 0.37 if abs(leaf) < 1e-2 else leaf * 0.73
        assert is_dense(leaf)
        view = VIEWS[mutation][1](leaf).copy_(leaf.detach())
        return over(view.untyped_storage(), view).requires_grad_(leaf.requires_grad)

    return arguments.map(visit)
