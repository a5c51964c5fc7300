"""Caches the types that the interpreter builds anew for every operation, which take a third of its time."""

from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def install() -> None:
    block, tensor, to_numpy = tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype
    blocks: dict[Any, dict[str, Any]] = {}
    tensors: dict[str, dict[str, Any]] = {}
    dtypes: dict[str, Any] = {}

    def make_block(self: Any, element_ty: Any, shape: Any) -> None:
        sizes = tuple(shape) if isinstance(shape, list | tuple | tl.tuple) else ()
        if not sizes or any(type(size) is not int for size in sizes):
            block(self, element_ty, shape)
        elif known := blocks.get(key := (element_ty.name, sizes)):
            vars(self).update(known, element_ty=element_ty)
        else:
            block(self, element_ty, shape)
            blocks[key] = dict(vars(self))

    def make_tensor(self: Any, handle: Any, type: Any) -> None:
        if known := tensors.get(type.name):
            vars(self).update(known, handle=handle, type=type, dtype=type.scalar)
        else:
            tensor(self, handle, type)
            tensors[type.name] = vars(self) | {"handle": None}

    def numpy_dtype(kind: Any) -> Any:
        if kind.name not in dtypes:
            dtypes[kind.name] = to_numpy(kind)
        return dtypes[kind.name]

    tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype = make_block, make_tensor, numpy_dtype
