right:
  norms the rounded sum:
    replace: {"    w = tl.load": "    total = total.to(x_ptr.dtype.element_ty).to(tl.float32)\n    w = tl.load"}
  takes several launches:
    wrap: |
      import torch
      total = x.float() + residual
      residual.copy_(total)
      x.copy_(torch.nn.functional.rms_norm(total, w.shape, w.float(), 1e-6))
wrong:
  leaves the residual as it was:
    replace: {"    tl.store(residual_ptr, total, inside)\n": ""}
  truncates the residual:
    replace: {"residual_ptr, total,": 'residual_ptr, total.to(tl.bfloat16, fp_downcast_rounding="rtz"),'}
  uses one stride for both:
    replace: {"row * residual_stride": "row * x_stride"}
  writes into the weight:
    wrap: |
      inner(x, residual, w)
      w[-1:].mul_(1.01)
  works on copies:
    wrap: inner(x.clone(), residual.clone(), w)
  clears the padding between rows:
    wrap: |
      inner(x, residual, w)
      if len(x) > 1 and x.stride(0) > x.shape[1]:
          x.as_strided((1,), (1,), x.storage_offset() + x.shape[1]).zero_()
