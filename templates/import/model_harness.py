"""Runs a KernelBench problem. problem.py makes the inputs, and `model` is each side's own model.py."""

import collections
import copy
import functools
import inspect
import zlib

import model
import problem
import torch

SEED = 42  # each side builds its model under it, so parameters that are made in the same order are the same
NOISE = 0.25  # on parameters that start as all ones or all zeros, or a solution could leave them out


def _placed(value, device, dtype):
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(device, dtype if value.is_floating_point() else value.dtype)


def make_inputs(device, dtype, **sizes):
    vars(problem).update(sizes)
    with torch.device(device):
        values = [_placed(value, device, dtype) for value in problem.get_inputs()]
    names = list(inspect.signature(problem.Model.forward).parameters)[1:]
    names += [f"input {number + 1}" for number in range(len(names), len(values))]
    return {"model's place": (device, dtype), **dict(zip(names, values, strict=False))}


def _add_noise(parameters):
    seen = collections.Counter()
    for parameter in parameters:
        if parameter.is_floating_point() and parameter.numel() > 1 and parameter.min() == parameter.max():
            kind = parameter.numel(), parameter.max().item()
            seen[kind] += 1
            generator = torch.Generator().manual_seed(zlib.crc32(repr((kind, seen[kind])).encode()))
            parameter.data += NOISE * torch.randn(kind[0], generator=generator).view(parameter.shape).to(parameter)


@functools.cache
def _model(device, dtype, wider=None):
    if wider:  # for ako's second opinion
        return copy.deepcopy(_model(device, dtype, None)).to(wider)
    torch.manual_seed(SEED)
    settings = [_placed(value, device, dtype) for value in problem.get_init_inputs()]
    torch.manual_seed(SEED)
    built = KIND(*settings)
    _add_noise(built.parameters())
    return built.to(device, dtype)


def forward(**arguments):
    (device, dtype), *values = arguments.values()
    given = next((v.dtype for v in values if isinstance(v, torch.Tensor) and v.is_floating_point()), dtype)
    return _model(device, dtype, None if given == dtype else given)(*values)


KIND = getattr(model, "ModelNew", None) or getattr(model, "Model", None)
if KIND is None:
    raise ImportError("model.py has no class Model or ModelNew")
for _name, _value in vars(problem).items():  # a solution may use the problem's constants without repeating them
    if isinstance(_value, int | float | str | tuple | list):
        vars(model).setdefault(_name, _value)
