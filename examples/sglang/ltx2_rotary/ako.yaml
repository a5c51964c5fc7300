name: ltx2_rotary
entry: FILE.py:apply_ltx2_split_rotary_emb
inputs: harness.py:make_inputs
reference: harness.py:reference
cases:
  - {tokens: 126, heads: 32, dim: 64}
  - {tokens: 1024, heads: 30, dim: 128}
  - {tokens: 1536, heads: 32, dim: 128}
  - {tokens: 6144, heads: 32, dim: 128}
grid: {batch: [1, 2], tokens: [1, 19], heads: [1, 5], dim: [24, 128]}
vary: [tokens]
tolerance: exact
host:
  path: ../sglang
  upstream: ../canonical.git  # in a real clone: https://github.com/sgl-project/sglang.git
  files:
    FILE.py: PLACE
validate:
  tests: ['python "$AKO_TASK/check_host.py" PLACE']
