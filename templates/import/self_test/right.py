import torch


class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.scale, self.shift = torch.nn.Parameter(torch.ones(features)), torch.nn.Parameter(torch.zeros(features))

    def forward(self, x):
        return torch.layer_norm(x, x.shape[-1:], self.scale, self.shift)
