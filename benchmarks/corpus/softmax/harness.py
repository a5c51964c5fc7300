import torch


def make_inputs(device, rows, columns, dtype):
    return (torch.randn(rows, columns, device=device, dtype=dtype),)


def reference(x):
    return x.float().softmax(-1).to(x.dtype)
