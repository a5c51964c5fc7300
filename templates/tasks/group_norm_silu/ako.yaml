# GroupNorm, then SiLU
name: group_norm_silu
entry: kernel.py:group_norm_silu
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {positions: 4608, channels: 3072, groups: 32, dtype: bfloat16}  # FLUX
  - {positions: 4608, channels: 6144, groups: 32, dtype: bfloat16}  # FLUX.2
  - {positions: 26, channels: 3072, groups: 32, dtype: bfloat16}  # Qwen-Image
  - {positions: 8308, channels: 3072, groups: 32, dtype: bfloat16}  # Qwen-Image
  - {positions: 4128, channels: 3840, groups: 32, dtype: bfloat16}  # Z-Image
  - {positions: 32760, channels: 1536, groups: 32, dtype: bfloat16}  # Wan
  - {positions: 27030, channels: 3072, groups: 32, dtype: bfloat16}  # HunyuanVideo
grid:
  batch: [1, 2]
  positions: [1, 49, 4096, 65536]
  channels: [32, 128, 320]
  groups: [8, 32]
  dtype: [float16, bfloat16]
vary: [positions]
tune:
  BLOCK: [4096, 8192]
  LAG_MB: [6, 10, 14, 18]
  num_warps: [4, 8, 16]
  maxnreg: [40, 48, 56]  # left alone, the compiler takes more, and too few programs fit an SM
  REVERSE: [false, true]
  constraints:
    - BLOCK == 1024 * num_warps or positions < 4096
    - BLOCK <= max(positions, 4096)
peers:
  PyTorch: peers.py:pytorch
  torch.compile: peers.py:compiled
  SGLang: {entry: peers.py:sglang, optional: true}
