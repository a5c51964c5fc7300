name: layernorm
entry: kernel.py:run
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {rows: 10, hidden: 1000, dtype: float32}
vary: [rows]
