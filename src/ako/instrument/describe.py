"""Describes a call's arguments as Python that makes them again, and summarises their tensors' values."""

import enum
import math
import sys
import types
import zlib
from pathlib import Path
from typing import Any

import torch

from ako.common import files
from ako.common.records.capture import SLOT, Leaf, Values
from ako.worker.arguments import depth_of
from ako.worker.compat.torch import in_backward

_DEEPEST = 8
_MOST_ITEMS = 512
_LARGEST_READ = 2 << 30
_MOST_KEPT = 32 << 20  # packed bytes of an index or a mask
_MOST_KEPT_CODES = 1 << 18  # 8-bit integers beyond that are quantised data
_SAMPLE = 1 << 20
_MASKED = -1e4


class _Unknown(Exception):
    pass


class Description:
    def __init__(self, arguments: dict[str, Any], on_gpu: bool) -> None:
        self.leaves: list[Leaf] = []
        self.tensors: dict[int, torch.Tensor] = {}  # by leaf
        self.imports: list[str] = []
        self.unknown: list[str] = []
        self._on_gpu, self._argument = on_gpu, ""
        self._views: dict[object, str] = {}
        self.form = {name: self._whole(name, value) for name, value in arguments.items()}

    def _whole(self, name: str, value: Any) -> str:
        self._argument = name
        try:
            return self._code(value, 0)
        except _Unknown:
            self.unknown.append(name)
            return "None"

    def _slot(self, leaf: Leaf) -> str:
        self.leaves.append(leaf)
        return f"{SLOT}{len(self.leaves) - 1}{SLOT}"

    def _tensor(self, tensor: torch.Tensor) -> str:
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized or tensor.is_nested:
            raise _Unknown
        view = (tensor.data_ptr() or id(tensor), tensor.dtype, tensor.shape, tensor.stride())
        if view not in self._views:
            self.tensors[len(self.leaves)] = tensor
            leaf = Leaf(
                self._argument,
                dtype=str(tensor.dtype).removeprefix("torch."),
                shape=list(tensor.shape),
                strides=list(tensor.stride()),
                offset=tensor.data_ptr() % 16 // tensor.itemsize,
                on_cpu=self._on_gpu and tensor.is_cpu,
                grad=tensor.requires_grad and torch.is_grad_enabled(),
            )
            self._views[view] = self._slot(leaf)
        return self._views[view]

    def _name(self, thing: Any) -> str:
        """Return the dotted name by which a class or a function can be imported."""
        module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "")
        importable = module in sys.modules and module != "__main__"
        paths = [name, name.rpartition(".")[2]] if importable else []
        for path in paths:
            found: Any = sys.modules[str(module)]
            for part in path.split("."):
                found = getattr(found, part, None)
            if found is thing:
                self.imports.append(str(module))
                return f"{module}.{path}"
        raise _Unknown

    def _object(self, value: Any, depth: int) -> str:
        try:
            kind = self._name(type(value))
        except _Unknown:
            if callable(value):
                raise
            kind = self._name(types.SimpleNamespace)
        attributes = []
        blank = vars(torch.nn.Module()) if isinstance(value, torch.nn.Module) else {}
        for key, item in vars(value).items():
            if key in blank and not item and not blank[key]:  # no hooks, or no buffers: `_object` makes those
                continue
            try:
                attributes.append(f"{key!r}: {self._code(item, depth_of(value, key, depth))}")
            except _Unknown:  # a kernel has no use for a lock or a logger
                continue
        return f"_object({kind}, {{{', '.join(attributes)}}})"

    def _collection(self, value: Any, depth: int) -> str:
        if len(value) > _MOST_ITEMS:
            if type(value) in (list, tuple) and all(type(item) is int for item in value):
                return repr(value)
            raise _Unknown
        if isinstance(value, dict):
            keys = [repr(key) if type(key) is int else self._code(key, depth + 1) for key in value]
            pairs = (f"{key}: {self._code(item, depth + 1)}" for key, item in zip(keys, value.values(), strict=True))
            return f"{{{', '.join(pairs)}}}"
        items = ", ".join(self._code(item, depth + 1) for item in value)
        if hasattr(value, "_fields"):
            return f"{self._name(type(value))}({items})"
        if isinstance(value, torch.Size | set | frozenset):
            return f"{'torch.Size' if isinstance(value, torch.Size) else type(value).__name__}([{items}])"
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"

    def _code(self, value: Any, depth: int) -> str:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, enum.Enum):
            return f"{self._name(type(value))}({value.value!r})"
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            value = value.item()
        if isinstance(value, str) and value.isidentifier():
            return f'"{value}"'
        if isinstance(value, slice | range):
            parts = (self._code(part, depth + 1) for part in (value.start, value.stop, value.step))
            return f"{type(value).__name__}({', '.join(parts)})"
        if isinstance(value, torch.autograd.function.FunctionCtx) and not in_backward():
            needs = {"needs_input_grad": getattr(value, "needs_input_grad", ())}  # `ctx` in a forward pass
            return f"_object(torch.autograd.function.FunctionCtx, {needs!r})"
        if value is None or value is ... or isinstance(value, bool | str | bytes | torch.dtype | torch.memory_format):
            return repr(value)
        if isinstance(value, int | float):
            return self._slot(Leaf(self._argument, value))
        if isinstance(value, torch.device):
            return 'torch.device("cpu")' if self._on_gpu and value.type == "cpu" else "device"
        if depth > _DEEPEST or isinstance(value, types.ModuleType | types.MethodType):
            raise _Unknown
        if isinstance(value, list | tuple | dict | set | frozenset):
            return self._collection(value, depth)
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            return self._name(value)
        kind: Any = type(value)
        if kind is types.SimpleNamespace or (hasattr(value, "__dict__") and kind.__new__ is object.__new__):
            return self._object(value, depth)
        raise _Unknown


def fetched(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return a dense copy on the CPU, made without a kernel or any memory on the GPU. None if it is too large."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    if not tensor.numel() or max(span, tensor.numel()) * tensor.itemsize > _LARGEST_READ:
        return None
    flat = tensor.detach().resolve_conj().as_strided((span,), (1,)).to("cpu", copy=True)
    return flat.as_strided(tensor.shape, tensor.stride()).contiguous()


def _bytes(copy: torch.Tensor) -> torch.Tensor:
    return copy.as_strided((copy.numel(),), (1,)).view(torch.uint8)


def same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(_bytes(first), _bytes(second))


def _is_mask(name: str, values: torch.Tensor) -> bool:
    """Tell whether a float tensor is a mask, which is added to scores or multiplied into them."""
    if "mask" in name.lower():
        return True
    masked = values <= _MASKED
    return bool(masked.any() and (masked | (values == 0)).all())


def values(name: str, copy: torch.Tensor | None, folder: Path) -> Values:
    """Summarise a tensor's values. Indices and masks are packed into a file in `folder`."""
    if copy is None or copy.is_complex():
        return Values()
    flat = copy.reshape(-1)
    sample = flat[:: len(flat) // _SAMPLE | 1].double()
    if not copy.is_floating_point() or _is_mask(name, sample):
        codes = copy.dtype in (torch.int8, torch.uint8) and not ("mask" in name.lower() or 0 <= sample.max() <= 1)
        packed = b"" if codes and copy.numel() > _MOST_KEPT_CODES else zlib.compress(_bytes(copy).numpy().data, 1)
        if 0 < len(packed) <= _MOST_KEPT:
            files.write(folder / files.digest(packed), packed)
            varies = len(flat) == 1 or sample.min() != sample.max()
            return Values(
                files.digest(packed), std=float(varies), high=None if copy.is_floating_point() else float(sample.max())
            )
    finite = sample[sample.isfinite()]
    if not len(finite) or not math.isfinite(std := float(finite.std(correction=0))):
        return Values()
    return Values(None, float(finite.mean()), std, float(finite.min()), float(finite.max()))
