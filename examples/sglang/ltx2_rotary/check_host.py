"""The host's rotary kernel against PyTorch, bit for bit. The argument is its file."""

import importlib
import sys

import torch
from harness import make_inputs, reference

module = importlib.import_module(sys.argv[1].removeprefix("python/").removesuffix(".py").replace("/", "."))

for tokens, heads, dim in ((3, 2, 64), (11, 30, 128)):
    arguments = make_inputs("cuda" if torch.cuda.is_available() else "cpu", tokens, heads, dim)
    torch.testing.assert_close(module.apply_ltx2_split_rotary_emb(*arguments), reference(*arguments), rtol=0, atol=0)
