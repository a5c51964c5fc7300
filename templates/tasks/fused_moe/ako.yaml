# A mixture of SwiGLU experts, at the sizes of Qwen3-30B-A3B
name: fused_moe
entry: kernel.py:fused_moe
reference: harness.py:reference
inputs: harness.py:make_inputs
flops: harness.py:flops
bytes: harness.py:bytes_moved
cases:
  - {tokens: 1, experts: 128, top_k: 8, hidden: 2048, inner: 768}
  - {tokens: 64, experts: 128, top_k: 8, hidden: 2048, inner: 768}
  - {tokens: 4096, experts: 128, top_k: 8, hidden: 2048, inner: 768}
grid:
  tokens: [3, 200]
  experts: [8, 60]
  top_k: [1, 6]
  hidden: [272]
  inner: [80]
vary: [{tokens: [1, 16384]}, {experts: [8, 256]}, {hidden: [1, 8192]}, {inner: [1, 4096]}]
pools: [w1, w2]
tune:
  BLOCK_M: [16, 32, 64, 128]
  BLOCK_N: [32, 64, 128]
  BLOCK_K: [64, 128, 256]
  _project.num_warps: [4, 8]
  _project.num_stages: [3, 4, 5]
  constraints:
    - BLOCK_M <= max(16, 4 * tokens * top_k / experts)
peers:
  SGLang: {entry: peers.py:sglang, optional: true}
