import torch


def make_inputs(device, tokens, experts, hidden, out_dtype):
    x = torch.randn(tokens, hidden, device=device, dtype=torch.bfloat16)
    weight = torch.randn(experts, hidden, device=device, dtype=torch.bfloat16) * hidden**-0.5
    return x, weight, out_dtype


def reference(x, weight, out_dtype):
    return (x.float() @ weight.float().T).to(out_dtype)


def flops(tokens, experts, hidden, out_dtype):
    return 2 * tokens * experts * hidden
