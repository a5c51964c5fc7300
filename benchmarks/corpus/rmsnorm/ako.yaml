name: rmsnorm
entry: kernel.py:run
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {rows: 16, hidden: 1024, dtype: bfloat16}
  - {rows: 12, hidden: 256, dtype: float16}
grid: {rows: [1, 19], hidden: [111, 4096], dtype: [bfloat16]}
vary: [rows]
