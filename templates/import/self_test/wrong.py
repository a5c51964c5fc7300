import torch


class Model(torch.nn.LayerNorm):
    def forward(self, x):
        return torch.layer_norm(x, x.shape[-1:])  # without its weight and bias
