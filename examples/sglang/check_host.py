"""The host's rotary kernel against PyTorch, bit for bit."""

import torch
from harness import make_inputs, reference
from sglang.jit_kernel.diffusion.triton.ltx2_rotary import apply_ltx2_split_rotary_emb

for tokens, heads, dim in ((3, 2, 64), (11, 30, 128)):
    arguments = make_inputs("cuda" if torch.cuda.is_available() else "cpu", tokens, heads, dim)
    torch.testing.assert_close(apply_ltx2_split_rotary_emb(*arguments), reference(*arguments), rtol=0, atol=0)
