# Grouped-query attention of one new token for each sequence, over a paged cache
name: decode_attention
entry: kernel.py:decode_attention
reference: harness.py:reference
inputs: harness.py:make_inputs
bytes: harness.py:bytes_moved
cases:
  - {batch: 1, longest: 4096, heads: 32, kv_heads: 8, dim: 128}
  - {batch: 16, longest: 4096, heads: 32, kv_heads: 8, dim: 128}
  - {batch: 64, longest: 4096, heads: 32, kv_heads: 8, dim: 128}
grid:
  batch: [2, 5]
  longest: [1, 300]
  kv_heads: [1, 4, 32]
  dim: [64, 128]
vary: [{batch: [1, 256]}, {longest: [1, 16384]}]
pools: [k_cache, v_cache]
tune:
  BLOCK: [32, 64, 128]
  PROGRAMS: [264, 528, 1056, 2112, 4224]
  _attend.num_warps: [2, 4, 8]
  _attend.num_stages: [2, 3, 5]
peers:
  FlashInfer: {entry: peers.py:flashinfer, optional: true}
  SGLang: {entry: peers.py:sglang, optional: true}
