import torch


def make_inputs(device, rows):
    return (torch.randn(rows, 8, device=device),)


def reference(x):
    return x + x


def flops(rows):
    return 8 * rows
