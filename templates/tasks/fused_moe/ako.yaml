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
  BLOCK_M: [16, 128]
  EXTRA_M: [0, 16, 32]
  BLOCK_K: [64, 128]
  UP_N: [64, 128, 256]
  DOWN_N: [64, 128, 256]
  constraints:
    - (BLOCK_M == 128) == (tokens * top_k > 64 * experts)
    - BLOCK_M == 128 or (EXTRA_M == 0 and max(UP_N, DOWN_N) <= 128)  # only the reading of the weights matters
    - BLOCK_M == 16 or (BLOCK_K == 64 and min(UP_N, DOWN_N) >= 128)
peers:
  SGLang: {entry: peers.py:sglang, optional: true}
