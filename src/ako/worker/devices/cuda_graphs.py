"""Inspects a captured CUDA graph through the driver API. Starting a profiler for that would take a second."""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

import torch

from ako.common.records.scan import plain_name
from ako.worker.compat.torch import demangle

_OTHER_NODES = {1: "memcpy", 2: "memset"}
_KERNEL_NODE = 0
_PROGRAMMATIC = 1


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("dimensions", c_uint * 7),
        ("parameters", c_void_p * 2),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


@functools.cache
def _cuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def short_name(symbol: str) -> str:
    """Return a kernel's name without its namespaces, template arguments and parameters."""
    return plain_name(demangle(symbol))


def _name(node: c_void_p) -> str | None:
    kind, found, name = c_int(), _KernelNode(), c_char_p()
    _cuda().cuGraphNodeGetType(node, byref(kind))
    if kind.value != _KERNEL_NODE:
        return _OTHER_NODES.get(kind.value)
    _cuda().cuGraphKernelNodeGetParams_v2(node, byref(found))
    for query, handle in (("cuFuncGetName", found.function), ("cuKernelGetName", found.kernel)):
        if handle and hasattr(_cuda(), query) and getattr(_cuda(), query)(byref(name), c_void_p(handle)) == 0:
            break
    return short_name(name.value.decode()) if name.value else "a kernel"


def kernels(graph: torch.cuda.CUDAGraph) -> list[str]:
    handle, count = c_void_p(graph.raw_cuda_graph()), c_size_t()
    _cuda().cuGraphGetNodes(handle, None, byref(count))
    nodes = (c_void_p * count.value)()
    if count.value:
        _cuda().cuGraphGetNodes(handle, nodes, byref(count))
    return [name for node in nodes if (name := _name(c_void_p(node)))]


def _edges(graph: torch.cuda.CUDAGraph) -> tuple[Any, Any, Any]:
    """Return each edge's start, end and kind."""
    handle, count = c_void_p(graph.raw_cuda_graph()), c_size_t()
    _cuda().cuGraphGetEdges_v2(handle, None, None, None, byref(count))
    starts, ends, data = (c_void_p * count.value)(), (c_void_p * count.value)(), (ctypes.c_ubyte * 8 * count.value)()
    if count.value:
        _cuda().cuGraphGetEdges_v2(handle, starts, ends, data, byref(count))
    return starts, ends, data


def overlaps(graph: torch.cuda.CUDAGraph) -> bool:
    """Tell whether a launch may begin before the one ahead of it ends, by programmatic dependent launch."""
    return hasattr(_cuda(), "cuGraphGetEdges_v2") and any(edge[2] == _PROGRAMMATIC for edge in _edges(graph)[2])


def separate(graph: torch.cuda.CUDAGraph) -> None:
    """Make every edge a plain one, so that no launch overlaps another. The graph must not have been replayed."""
    handle, (starts, ends, data) = c_void_p(graph.raw_cuda_graph()), _edges(graph)
    if starts and _cuda().cuGraphRemoveDependencies_v2(handle, starts, ends, data, c_size_t(len(starts))) == 0:
        _cuda().cuGraphAddDependencies_v2(handle, starts, ends, None, c_size_t(len(starts)))
