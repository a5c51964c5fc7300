# DeepSeek-V3's router GEMM: up to 16 tokens by 256 or 384 experts
name: router_gemm
entry: kernel.py:router_gemm
reference: harness.py:reference
inputs: harness.py:make_inputs
flops: harness.py:flops
cases:
  - {tokens: 1, experts: 256, hidden: 7168, out_dtype: bfloat16}
  - {tokens: 16, experts: 256, hidden: 7168, out_dtype: bfloat16}
grid:
  tokens: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]
  experts: [256, 384]
  out_dtype: [bfloat16, float32]
vary: [tokens, experts]
tune:
  SPLIT: [false, true]
  EXPERTS: [1, 2]
  BLOCK_N: [32, 64]
  BLOCK_K: [256, 512]
  num_warps: [4, 8, 16]
  PDL: [true]
  PREFETCH: [false, true]
  constraints: [num_warps <= 8 if SPLIT else num_warps >= 8]
peers:
  PyTorch: peers.py:pytorch
  torch.compile: peers.py:compiled
  SGLang: {entry: peers.py:sglang, optional: true}
