"""Arguments and results as trees with named leaves, and copies of them that keep strides and sharing."""

import copy
import dataclasses
import enum
import inspect
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from ako.worker.compat.torch import python_function
from ako.worker.loading.sides import Side

Visit = Callable[[str, Any], Any]
RESULT = "the result"
GRADIENT = "the gradient of "  # before the name of a result, it names an argument; before an argument's, a result
_MAX_DEPTH = 12


def depth_of(holder: Any, attribute: str, depth: int) -> int:
    """Return how deep an attribute counts as lying. An argument's own submodules are followed to the end."""
    is_submodules = isinstance(holder, torch.nn.Module) and attribute == "_modules"
    return depth - 1 if is_submodules and depth <= 1 else depth + 1


def rebuild(value: Any, name: str, visit: Visit, side: Side | None = None, depth: int = 0) -> Any:
    """Copy a nested value with `visit(name, leaf)` for each leaf, made of `side`'s own classes."""

    def inner(item: Any, suffix: str) -> Any:
        return rebuild(item, name + suffix, visit, side, depth + 1)

    if isinstance(value, torch.Tensor | torch.Size | int | float | str | None) and not isinstance(value, enum.Enum):
        return visit(name, value)
    kind: Any = side.counterpart(type(value)) if side else type(value)
    if isinstance(value, enum.Enum):
        return visit(name, kind(value.value))
    if depth < _MAX_DEPTH:
        if isinstance(value, list | tuple):
            items = [inner(item, f"[{index}]") for index, item in enumerate(value)]
            return kind(*items) if hasattr(value, "_fields") else kind(items)
        if isinstance(value, dict):
            result = copy.copy(value)
            result.update({key: inner(value[key], f"[{key!r}]") for key in value})
            return result
        holder = isinstance(value, torch.nn.Module | types.SimpleNamespace) or dataclasses.is_dataclass(type(value))
        if hasattr(value, "__dict__") and (holder or (side and kind.__module__ in side.overlay.names)):
            result = kind.__new__(kind)
            for key, item in vars(value).items():
                vars(result)[key] = rebuild(item, f"{name}.{key}", visit, side, depth_of(value, key, depth))
            return result
    return visit(name, value)


def leaves(value: Any, name: str, side: Side | None = None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    rebuild(value, name, found.setdefault, side)
    return found


def storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def over(storage: torch.UntypedStorage, tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor that lies in `storage` as `tensor` lies in its own."""
    view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(view, tensor.requires_grad)
    return view.requires_grad_() if tensor.requires_grad else view


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """Return the elements as integers, for comparing them exactly."""
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.detach().view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Compare two byte tensors in chunks: torch.equal would take as much memory again."""
    return all(map(torch.equal, first.split(1 << 30), second.split(1 << 30)))


def extent(tensor: torch.Tensor) -> int:
    """Return the bytes that a tensor's elements take. A broadcast dimension counts once."""
    count = tensor.element_size()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        count *= size if stride else min(size, 1)
    return count


@dataclass(frozen=True)
class Arguments:
    values: dict[str, Any]
    by_name: bool
    owner: Side | None = None  # the side whose classes the values are made of
    keywords: tuple[str, ...] = ()  # passed by name in any case
    scratch: tuple[str, ...] = ()  # what a call leaves in these does not count

    @classmethod
    def of(cls, made: Any, side: Side) -> "Arguments":
        """Wrap what make_inputs returned. A tuple's items take their names from the entry's signature."""
        if isinstance(made, dict):
            return cls(dict(made), True, side)
        made = made if isinstance(made, tuple | list) else [made]
        try:
            parameters = inspect.signature(python_function(side.entry)).parameters.values()
            names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        except (TypeError, ValueError):
            names = []
        return cls({names[i] if i < len(names) else f"args[{i}]": item for i, item in enumerate(made)}, False, side)

    def map(self, visit: Visit, side: Side | None = None) -> "Arguments":
        side = side or self.owner
        values = {name: rebuild(value, name, visit, side) for name, value in self.values.items()}
        return dataclasses.replace(self, values=values, owner=side)

    def for_side(self, side: Side) -> "Arguments":
        """Return the same tensors, in containers of `side`'s own classes."""
        return self.map(lambda _, leaf: leaf, side)

    def forward_only(self) -> "Arguments":
        return dataclasses.replace(self, values={name: v for name, v in self.values.items() if not is_gradient(name)})

    def leaves(self) -> dict[str, Any]:
        nested = (leaves(value, name, self.owner) for name, value in self.values.items())
        return {key: leaf for found in nested for key, leaf in found.items()}

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: leaf for name, leaf in self.leaves().items() if is_dense(leaf)}

    def storages(self) -> dict[int, torch.Tensor]:
        """Return the bytes behind the tensors, once for each storage."""
        return {address(tensor): storage_bytes(tensor) for tensor in self.tensors().values() if address(tensor)}

    def moved(self, storages: dict[int, torch.UntypedStorage], side: Side | None) -> "Arguments":
        """Return the same arguments in other storages, given by the address of the present one."""
        made: dict[int, torch.Tensor] = {}

        def visit(_: str, leaf: Any) -> Any:
            if not is_dense(leaf) or address(leaf) not in storages:
                return leaf
            if id(leaf) not in made:
                made[id(leaf)] = over(storages[address(leaf)], leaf)
            return made[id(leaf)]

        return self.map(visit, side)

    def cloned(self, side: Side | None = None) -> "Arguments":
        return self.moved({key: data.clone().untyped_storage() for key, data in self.storages().items()}, side)


def is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_meta


def overlaps(tensor: torch.Tensor) -> bool:
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def is_gradient(name: str) -> bool:
    return name.startswith(GRADIENT)


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(bits(first), bits(second))


def filled_with(tensor: torch.Tensor, byte: int) -> torch.Tensor:
    """Tell for each element whether all of its bytes are `byte`."""
    words = bits(tensor)
    return words == int.from_bytes(bytes([byte]) * words.itemsize, "little", signed=words.itemsize > 1)


def belongs(leaf: str, names: Iterable[str]) -> bool:
    """Tell whether a leaf is one of the named arguments, or a part of one."""
    return any(leaf == name or leaf.startswith((f"{name}[", f"{name}.")) for name in names)
