name: softmax
entry: kernel.py:run
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {rows: 2, columns: 400000, dtype: float32}
  - {rows: 8, columns: 1000, dtype: bfloat16}
grid: {rows: [0, 1, 129], columns: [744], dtype: [bfloat16]}
vary: [columns]
