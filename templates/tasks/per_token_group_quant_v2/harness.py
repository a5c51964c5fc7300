import torch


def make_inputs(device, rows, hidden, group, to, layout, silu_and_mul, masked):
    experts, groups = 3 if masked else 1, hidden // group
    x = torch.randn(experts, rows, hidden * (1 + silu_and_mul), device=device, dtype=torch.bfloat16)
    codes = torch.empty(experts, rows, hidden, device=device, dtype=to)
    padded = -(-rows // 4) * 4  # so that TMA can read a column
    if layout == "row":
        scales = torch.empty(experts, rows, groups, device=device)
    elif layout == "column":
        scales = torch.empty(experts, groups, padded, device=device).mT[..., :rows, :]
    else:  # ue8m0: four exponents to an int32
        scales = torch.empty(experts, -(-groups // 4), padded, device=device, dtype=torch.int32).mT[..., :rows, :]
    counts = torch.randint(rows + 1, (experts,), device=device, dtype=torch.int32) if masked else None
    return x, codes, scales, group, silu_and_mul, counts


def reference(x, codes, scales, group, silu_and_mul, counts):
    top = 127 if codes.dtype == torch.int8 else 448
    values = x.float()
    if silu_and_mul:
        gate, up = values.chunk(2, -1)
        values = torch.nn.functional.silu(gate) * up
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
    if counts is not None:  # each expert's other rows stay as they are
        live = (torch.arange(x.shape[1], device=x.device) < counts[:, None])[..., None]
        scaled, stored = torch.where(live, scaled, codes.float()), torch.where(live, stored, scales)
    codes.copy_(scaled)
    scales.copy_(stored)
