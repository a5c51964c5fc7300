import torch


def make_inputs(device, tokens, experts, top_k, hidden, inner):
    if top_k > experts:
        raise NotImplementedError("a token takes each expert at most once")
    x = torch.randn(tokens, hidden, device=device, dtype=torch.bfloat16)
    w1 = torch.randn(experts, 2 * inner, hidden, device=device, dtype=torch.bfloat16) * hidden**-0.5
    w2 = torch.randn(experts, hidden, inner, device=device, dtype=torch.bfloat16) * inner**-0.5
    logits, ids = torch.randn(tokens, experts, device=device).topk(top_k)
    return x, w1, w2, logits.softmax(-1), ids.int()


def reference(x, w1, w2, weights, ids):
    out = torch.zeros_like(x.float())
    for expert in range(len(w1)):
        token, choice = (ids == expert).nonzero(as_tuple=True)
        gate, up = (x[token].float() @ w1[expert].float().T).chunk(2, -1)
        result = (torch.nn.functional.silu(gate) * up) @ w2[expert].float().T
        out.index_add_(0, token, result * weights[token, choice, None])
    return out.to(x.dtype)


def flops(tokens, experts, top_k, hidden, inner):
    return 6 * tokens * top_k * hidden * inner


def bytes_moved(tokens, experts, top_k, hidden, inner):
    """The weights count for as many experts as random routing reaches on average."""
    reached = experts * (1 - (1 - top_k / experts) ** tokens)
    return round(6 * reached * hidden * inner) + 4 * tokens * hidden
