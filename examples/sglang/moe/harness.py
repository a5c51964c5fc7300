import torch


def fused_moe(x, w1, w2, weights, ids):
    """Call SGLang as its server does. Each side has its own copy of SGLang, and so needs its own server settings."""
    from sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe import fused_experts_impl
    from sglang.srt.runtime_context import get_context, get_parallel

    if not get_context().is_config_namespace_published("exec"):
        get_context().override_server_args().install()
        get_parallel().override_permanently(tp_group=None)
    return fused_experts_impl(x, w1, w2, weights, ids, filter_expert=False)


def make_inputs(device, tokens, experts, top_k, hidden, inner):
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
