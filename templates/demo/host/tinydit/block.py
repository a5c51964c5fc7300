import torch
from torch import nn
from torch.nn import functional

from tinydit.kernels.modulate import modulate


def adaptive_norm(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    return modulate(functional.layer_norm(x, x.shape[-1:], eps=1e-6), scale, shift)


class Block(nn.Module):
    """Attention and a feed-forward layer, each behind a norm that the timestep modulates."""

    def __init__(self, hidden: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Linear(hidden, 4 * hidden)
        self.qkv, self.mix = nn.Linear(hidden, 3 * hidden), nn.Linear(hidden, hidden)
        self.feed = nn.Sequential(nn.Linear(hidden, 2 * hidden), nn.GELU(), nn.Linear(2 * hidden, hidden))

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        scale1, shift1, scale2, shift2 = self.modulation(time).chunk(4, dim=1)
        q, k, v = self.qkv(adaptive_norm(x, scale1, shift1)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.feed(adaptive_norm(x, scale2, shift2))
