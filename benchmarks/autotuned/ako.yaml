name: autotuned_gemm
entry: kernel.py:gemm
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {m: 189, n: 4608, k: 8192}
vary: [m]
