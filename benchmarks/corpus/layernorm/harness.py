import torch


def make_inputs(device, rows, hidden, dtype):
    like = {"device": device, "dtype": dtype}
    return torch.randn(rows, hidden, **like), torch.ones(hidden, **like), torch.zeros(hidden, **like)


def reference(x, w, b):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], w, b, 1e-5)
