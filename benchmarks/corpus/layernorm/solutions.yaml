right:
  multiplies by the reciprocal:
    replace: {"tl.sum(x) / hidden": "tl.sum(x * (1.0 / hidden))"}
  works in float64:
    replace: {"other=0.0)": "other=0.0).to(tl.float64)", "centred * tl.rsqrt(variance + 1e-5)": "centred / tl.sqrt(variance + 1e-5)"}
  is PyTorch's own:
    wrap: return torch.nn.functional.layer_norm(x, x.shape[-1:], w, b, 1e-5)
wrong:
  takes the variance in one pass:
    replace: {"tl.sum(centred * centred) / hidden": "tl.sum(x * x) / hidden - mean * mean"}
  counts the padding in the variance:
    replace: {"tl.where(inside, x - mean, 0.0)": "x - mean"}
  divides by one less:
    replace: {"centred) / hidden": "centred) / (hidden - 1)"}
  ignores a bias of zeros:
    replace: {" + tl.load(b_ptr + columns, inside)": ""}
  passes through float16:
    replace: {"at, y *": "at, y.to(tl.float16).to(tl.float32) *"}
