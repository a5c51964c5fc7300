# Files of liger_kernel/ops that changed between two releases, each with a call. real_caller.py defines the short names.
right:
  - [0.5.10, 0.6.0, swiglu.py:LigerSiLUMulFunction, "entry.apply(g(10, 96), g(10, 96))"]
  - [0.5.10, 0.6.0, rms_norm.py:LigerRMSNormFunction, "entry.apply(g(2, 5, 96), g(96), 1e-6)"]
  - [0.6.2, 0.6.4, layer_norm.py:LigerLayerNormFunction, "entry.apply(g(10, 96), g(96), g(96), 1e-6)"]
  - [0.6.4, 0.7.0, geglu.py:LigerGELUMulFunction, "entry.apply(g(10, 96), g(10, 96))"]
  - [0.6.4, 0.7.0, group_norm.py:LigerGroupNormFunction, "entry.apply(g(2, 6, 16), g(6), g(6), 6, 3, 1e-6)"]
  - [0.7.0, 0.8.0, group_norm.py:LigerGroupNormFunction, "entry.apply(g(2, 6, 16), g(6), g(6), 6, 3, 1e-6)"]
  - [0.7.0, 0.8.0, sparsemax.py:LigerSparsemaxFunction, "entry.apply(g(10, 96), -1)"]
  - [0.7.0, 0.8.0, dyt.py:LigerDyTFunction, "entry.apply(g(10, 96), g(1), g(96), g(96))"]
  - [0.8.3, 0.8.7, jsd.py:LigerJSDFunction, "entry.apply(g(6, 100).log_softmax(1), t(6, 100).log_softmax(1))"]
  - [0.8.3, 0.8.7, kl_div.py:LigerKLDivLossFunction, "entry.apply(g(6, 100).log_softmax(1), t(6, 100).softmax(1))"]
# The later release fixed a bug, and the branch goes back to the earlier.
reverted:
  # the backward pass without a reduction scales every row by the first gradient
  - [0.5.9, 0.5.8, cross_entropy.py:LigerCrossEntropyFunction, "entry.apply(g(10, 96), ids(96, 10), None, -100, 0.0, 0.0, 'none')"]
  # ignored rows of the caller's logits are zeroed, though no gradient is wanted
  - [0.8.7, 0.8.3, cross_entropy.py:LigerCrossEntropyFunction, "entry.apply(t(10, 96), ids(96, 10), None)"]
  # row offsets wrap at 2^31, and the gradient at a saturated maximum cancels to 0
  - [0.8.7, 0.8.3, softmax.py:LigerSoftmaxFunction, "entry.apply(g(10, 96))"]
  # the gradient is not 0 where both distributions are equal
  - [0.8.7, 0.8.3, tvd.py:LigerTVDLossFunction, "entry.apply(g(6, 100), t(6, 100))"]
  # the backward pass of an image takes its width for a channel's size
  - [0.8.7, 0.8.3, group_norm.py:LigerGroupNormFunction, "entry.apply(g(2, 6, 5, 8), g(6), g(6), 6, 3, 1e-6)"]
