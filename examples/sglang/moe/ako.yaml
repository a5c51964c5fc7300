# SGLang 1.0.1's fused MoE, at the sizes of Qwen1.5-MoE-A2.7B, for which it has no tuned file
name: moe_config
entry: harness.py:fused_moe
inputs: harness.py:make_inputs
reference: harness.py:reference
cases:
  - {tokens: 1, experts: 60, top_k: 4, hidden: 2048, inner: 1408}
  - {tokens: 64, experts: 60, top_k: 4, hidden: 2048, inner: 1408}
  - {tokens: 2048, experts: 60, top_k: 4, hidden: 2048, inner: 1408}
vary: [{tokens: [1, 16384]}]
pools: [w1, w2]
tune:
  BLOCK_SIZE_M: [16, 64, 128]
  BLOCK_SIZE_N: [64, 128, 256]
  BLOCK_SIZE_K: [64, 128]
  GROUP_SIZE_M: [1, 16]
  num_warps: [4, 8]
  num_stages: [3, 4]
host:
  path: ../sglang
  upstream: ../canonical.git  # in a real clone: https://github.com/sgl-project/sglang.git
  pythonpath: [python]
  files:
    fused_moe.py: python/sglang/srt/layers/moe/moe_runner/triton_utils/fused_moe.py
