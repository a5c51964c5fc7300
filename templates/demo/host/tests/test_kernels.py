import unittest

import torch

from tinydit.block import adaptive_norm
from tinydit.kernels.modulate import modulate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class KernelTest(unittest.TestCase):
    def check(self, kernel, before):
        torch.manual_seed(0)
        for batch, tokens, hidden in ((1, 1, 64), (2, 7, 200), (3, 5, 1024)):
            x = torch.randn(batch, tokens, hidden, device=DEVICE)
            scale, shift = torch.randn(batch, 2 * hidden, device=DEVICE).chunk(2, dim=1)
            expected = before(x) * (1 + scale[:, None]) + shift[:, None]
            torch.testing.assert_close(kernel(x, scale, shift), expected, rtol=1e-4, atol=1e-4)

    def test_modulate(self):
        self.check(modulate, lambda x: x)

    def test_adaptive_norm(self):
        self.check(adaptive_norm, lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:], eps=1e-6))
