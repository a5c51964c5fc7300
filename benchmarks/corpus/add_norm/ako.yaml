name: add_norm
entry: kernel.py:run
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {rows: 12, hidden: 1000, dtype: bfloat16}
vary: [rows]
mutates: [x, residual]
