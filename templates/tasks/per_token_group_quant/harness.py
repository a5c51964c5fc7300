import torch


def make_inputs(device, rows, hidden, group, to, layout):
    groups = hidden // group
    x = torch.randn(rows, hidden, device=device, dtype=torch.bfloat16)
    codes = torch.empty(rows, hidden, device=device, dtype=to)
    padded = -(-rows // 4) * 4  # so that TMA can read a column
    if layout == "row":
        scales = torch.empty(rows, groups, device=device)
    elif layout == "column":
        scales = torch.empty(groups, padded, device=device).mT[..., :rows, :]
    else:  # ue8m0: four exponents to an int32
        scales = torch.empty(-(-groups // 4), padded, device=device, dtype=torch.int32).mT[..., :rows, :]
    return x, codes, scales, group


def reference(x, codes, scales, group):
    top = 127 if codes.dtype == torch.int8 else 448
    values = x.float()
    values = values.unflatten(-1, (-1, group))
    stored = scale = values.abs().amax(-1).clamp(min=1e-10) / top
    if scales.dtype == torch.int32:
        mantissa, exponent = torch.frexp(scale)
        exponent = exponent - (mantissa == 0.5).int() + 127  # of the next power of two, with float32's bias
        scale = (exponent << 23).view(torch.float32)
        fours = torch.nn.functional.pad(exponent, (0, -exponent.shape[-1] % 4)).unflatten(-1, (-1, 4))
        stored = fours[..., 0] | fours[..., 1] << 8 | fours[..., 2] << 16 | fours[..., 3] << 24
    scaled = (values / scale[..., None]).clamp(-top, top).flatten(-2)
    scaled = scaled.round() if codes.dtype == torch.int8 else scaled
    codes.copy_(scaled)
    scales.copy_(stored)
