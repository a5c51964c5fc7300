name: merge_state
entry: merge_state.py:merge_state_triton
inputs: harness.py:make_inputs
reference: harness.py:reference
cases:
  - {tokens: 512, heads: 32, dim: 128}
  - {tokens: 4096, heads: 32, dim: 128}
  - {tokens: 2048, heads: 128, dim: 128}
grid: {tokens: [1, 19], heads: [1, 5], dim: [96, 512]}
vary: [tokens]
host:
  path: ../sglang
  upstream: ../canonical.git  # in a real clone: https://github.com/sgl-project/sglang.git
  files:
    merge_state.py: PLACE
validate:
  tests: ['python -m pytest -q $(git ls-files "*/test_merge_state.py")']  # `ako port --with-tests` writes it
