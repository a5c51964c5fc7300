name: gemm
entry: kernel.py:run
reference: harness.py:reference
inputs: harness.py:make_inputs
flops: harness.py:flops
cases:
  - {m: 64, n: 96, k: 2048, dtype: bfloat16}
  - {m: 32, n: 64, k: 200, dtype: float32}
vary: [m]
