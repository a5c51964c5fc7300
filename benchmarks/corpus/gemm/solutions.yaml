right:
  takes longer steps:
    replace: {"STEP=32": "STEP=64"}
  splits k in float32:
    wrap: return sum(x.float() @ y.float() for x, y in zip(a.chunk(4, 1), b.chunk(4, 0))).to(a.dtype)
  is PyTorch's own:
    wrap: return a @ b
wrong:
  accumulates in its result's type:
    replace: {'total += tl.dot(a, b, input_precision="ieee")': 'total = (total + tl.dot(a, b, input_precision="ieee")).to(out_ptr.dtype.element_ty).to(tl.float32)'}
  multiplies in float16:
    replace: {"tl.dot(a, b,": "tl.dot(a.to(tl.float16), b.to(tl.float16),"}
  uses TF32:
    needs: gpu
    replace: {'"ieee"': '"tf32"'}
  drops the tail of k:
    replace: {"range(0, k, STEP)": "range(0, k // STEP * STEP, STEP)"}
  does not mask its rows:
    replace: {"total, (rows < m) & (columns < n)": "total, columns < n"}
  adds into memory that it did not clear:
    replace: {"columns, total,": "columns, total + tl.load(out_ptr + rows * n + columns, (rows < m) & (columns < n)),"}
  keeps the first weights:
    wrap: return inner(a, STATE.setdefault((b.shape, b.dtype), b.clone()))
