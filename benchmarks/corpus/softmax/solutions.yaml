right:
  uses another block:
    replace: {"BLOCK=8192": "BLOCK=16384"}
  uses base two:
    replace: {"tl.exp(x - higher)": "tl.exp2((x - higher) * 1.4426950408889634)"}
  subtracts the logarithm:
    replace: {"- top) / total": "- top - tl.log(total))"}
  subtracts the log-sum:
    replace: {"- top) / total": "- (top + tl.log(total)))"}
  is PyTorch's own:
    wrap: return x.softmax(-1)
wrong:
  returns zeros:
    wrap: return torch.zeros_like(x)
  returns the uniform distribution:
    wrap: return torch.full_like(x, 1 / max(x.shape[1], 1))
  subtracts no maximum:
    replace: {"tl.maximum(top, tl.max(x))": "tl.max(x) * 0"}
  starts its maximum at zero:
    replace: {'top, total = float("-inf")': "top, total = 0.0"}
  does not rescale its sum:
    replace: {"total * tl.exp(top - higher)": "total"}
  pads with zeros:
    replace: {'other=float("-inf")': "other=0.0"}
  pads with -10,000:
    by: far_below
    replace: {'other=float("-inf")': "other=-1e4"}
  forgets the stride in its second pass:
    replace: {"to * stride": "to"}
