# FP8 GEMM for a few hundred rows, in CUDA C++ for Hopper
name: cuda_fp8_gemm
entry: kernel.py:fp8_gemm
reference: harness.py:reference
inputs: harness.py:make_inputs
flops: harness.py:flops
cases:
  - {m: 189, n: 4608, k: 8192, bias: false}
grid: {m: [1, 128, 300], n: [16, 528], k: [16, 656, 8192], bias: [false, true]}
vary: [{m: [1, 1024]}]
tune:
  kStages: [6, 9]
  kCluster: [1, 3]
peers:
  SGLang: {entry: peers.py:sglang, optional: true}
