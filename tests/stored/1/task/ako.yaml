# yaml-language-server: $schema=.ako/schema.json
format: 1
name: double
entry: kernel.py:double
inputs: harness.py:make_inputs
reference: harness.py:reference
flops: harness.py:flops
cases:
  - {rows: 4}
grid: {rows: [1, 19]}
views: false
grad: false
tolerance: {float32: {rtol: 1e-5, atol: 1e-5}}
usage: {calls: [10], model_ms: 200, device: cpu}
tune:
  ROUNDS: [1, 20, 50]
  constraints: [ROUNDS < 50]
peers:
  PyTorch: {entry: "harness.py:reference", optional: true}
host:
  path: ../host
  upstream: ../canonical
  files: {kernel.py: lib/kernel.py}
  pythonpath: [.]
validate:
  tests: ["test -f model.py"]
  allow_skip: [model]
  model:
    command: python model.py
    regex: took (\d+) ms
    max_regression: 2%
    runs: 3
