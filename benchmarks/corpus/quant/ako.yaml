name: quant
entry: kernel.py:run
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {rows: 16, hidden: 2048, dtype: bfloat16}
grid: {rows: [3], hidden: [384, 1000], dtype: [float16, bfloat16]}
vary: [rows]
