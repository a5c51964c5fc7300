import torch


def make_inputs(device, tokens, heads, dim):
    """Attention over two parts of a sequence: each part's output, and the log-sum-exp of its scores."""
    outputs = torch.randn(2, tokens, heads, dim, device=device, dtype=torch.bfloat16)
    lse = 3 * torch.randn(2, tokens, heads, device=device)
    return outputs[0].clone(), lse[0].clone(), outputs[1].clone(), lse[1].clone()


def reference(prefix_output, prefix_lse, suffix_output, suffix_lse):
    lse = torch.stack([prefix_lse, suffix_lse])
    lse = lse.masked_fill(lse == torch.inf, -torch.inf)  # some back ends mark an empty part with +inf
    weights = lse.softmax(0)[..., None]
    return (prefix_output * weights[0] + suffix_output * weights[1]).to(prefix_output.dtype), lse.logsumexp(0)
