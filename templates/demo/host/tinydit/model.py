import torch
from torch import nn

from tinydit.block import Block


class TinyDiT(nn.Module):
    def __init__(self, hidden: int, heads: int, depth: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, 2, hidden))
        self.blocks = nn.ModuleList(Block(hidden, heads) for _ in range(depth))
        self.head = nn.Linear(hidden, hidden)

    def forward(self, latents: torch.Tensor, timestep: float) -> torch.Tensor:
        time = torch.sin(timestep * self.frequencies).expand(len(latents), -1)
        for block in self.blocks:
            latents = block(latents, time)
        return self.head(latents)
