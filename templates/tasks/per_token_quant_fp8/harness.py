import torch


def make_inputs(device, rows, hidden, dtype):
    return (torch.randn(rows, hidden, device=device, dtype=dtype),)


def reference(x):
    scales = x.float().abs().amax(-1, keepdim=True) / 448
    codes = torch.where(scales > 0, x.float() / scales, 0)
    return codes.clamp(-448, 448).to(torch.float8_e4m3fn), scales
