# FP8 GEMM with a scale for each row and column, summed in float32
name: fp8_gemm
entry: kernel.py:fp8_gemm
reference: harness.py:reference
inputs: harness.py:make_inputs
flops: harness.py:flops
cases:
  - {m: 189, n: 4608, k: 8192, bias: false}
grid: {m: [1, 128, 4096], n: [16, 512, 4096], k: [512, 8192, 16384], bias: [false, true]}
vary: [m, n]
tune:
  BLOCK_M: [64, 128]
  BLOCK_N: [64, 128]
  STEPS: [1, 2, 3]
  num_warps: [4, 8]
  num_stages: [3, 4, 5, 6]
  PREFETCH: [0, 128, 256]
  AHEAD: [0, 768, 1024, 1280]
  constraints:
    - 32 <= BLOCK_M * BLOCK_N / (32 * num_warps) <= 64  # sums in each thread's registers
    - cdiv(m, BLOCK_M) * cdiv(n, BLOCK_N) >= 100  # nearly a program for each SM
peers:
  PyTorch: peers.py:pytorch
  torch.compile: peers.py:compiled
  SGLang: {entry: peers.py:sglang, optional: true}
