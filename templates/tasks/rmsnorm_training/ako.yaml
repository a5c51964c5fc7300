# RMSNorm with its backward pass, as a torch.autograd.Function
name: rmsnorm_training
entry: kernel.py:RMSNorm
reference: harness.py:reference
inputs: harness.py:make_inputs
cases:
  - {rows: 4096, hidden: 4096, dtype: bfloat16}
  - {rows: 16384, hidden: 2048, dtype: bfloat16}
grid: {rows: [1, 19, 989], hidden: [111, 1024, 8192], dtype: [float16, bfloat16]}
vary: [rows]
tune:
  PROGRAMS: [132, 264, 528]
  STAGES: [1, 3]
  _backward.num_warps: [4, 8, 16]
peers:
  PyTorch: peers.py:pytorch
  torch.compile: peers.py:compiled
  Liger: {entry: peers.py:liger, optional: true}
