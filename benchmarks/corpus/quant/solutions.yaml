right:
  multiplies by the reciprocal:
    replace: {"(x / scale)": "(x * (1 / scale))"}
  multiplies by 1/448:
    replace: {"1e-10) / 448": "1e-10) * (1 / 448)"}
  takes the maximum and the minimum:
    replace: {"tl.max(tl.abs(x))": "tl.maximum(tl.max(x), -tl.min(x))"}
wrong:
  rounds toward zero:
    replace: {"(x / scale)": "((x / scale).to(tl.int32, bitcast=True) >> 20 << 20).to(tl.float32, bitcast=True)"}
  rounds through bfloat16:
    replace: {"(x / scale)": "(x / scale).to(tl.bfloat16)"}
  has no floor under its scale:
    replace: {"tl.maximum(tl.max(tl.abs(x)), 1e-10)": "tl.max(tl.abs(x))"}
  has too high a floor:
    replace: {"1e-10": "1e-4"}
  forgets the absolute value:
    replace: {"tl.abs(x)": "x"}
  scales to 447:
    replace: {"/ 448": "/ 447"}
  gives row-major scales:
    replace: {"torch.empty(2, len(x), device=x.device).T": "torch.empty(len(x), 2, device=x.device)"}
  returns no scales:
    wrap: return inner(x)[0]
