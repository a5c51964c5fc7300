right:
  uses base two:
    replace: {"tl.exp(scores - higher)": "tl.exp2((scores - higher) * 1.4426950408889634)"}
  guards its divisor:
    replace: {"tl.where(length > 0, mixed / total, 0.0)": "mixed / tl.maximum(total, 1.0)"}
  reads whole pages of keys:
    replace: {"tl.load(k_ptr + at, inside[:, None], other=0.0)": "tl.load(k_ptr + at)"}
  widens its loop variable:
    replace: {"request * width + index)": "request * width + index.to(tl.int64))"}
  writes its cap another way:
    replace: {"softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)": "2 * softcap * (tl.sigmoid(2 * scores / softcap) - 0.5)"}
  waits for the kernel before:
    needs: gpu
    replace:
      "    request = ": "    tl.extra.cuda.gdc_wait()\n    request = "
      "softcap > 0\n": "softcap > 0, launch_pdl=True\n"
wrong:
  divides by zero for an empty sequence:
    check: tolerance
    by: empty
    replace: {"tl.where(length > 0, mixed / total, 0.0)": "mixed / total"}
  reads whole pages of values:
    check: tolerance
    by: unused_memory
    replace: {"tl.load(v_ptr + at, inside[:, None], other=0.0)": "tl.load(v_ptr + at)"}
  wraps a full last page:
    check: tolerance
    replace: {"    columns, slots = ": "    length = length % (width * PAGE)\n    columns, slots = "}
  multiplies page ids in 32 bits:
    needs: full
    by: far_pages
    replace: {"width + index).to(tl.int64)": "width + index)"}
  reads its lengths as int32:
    check: tolerance
    by: other_width
    replace: {"tl.load(lengths_ptr + request)": "tl.load(lengths_ptr.to(tl.pointer_type(tl.int32)) + request)"}
  forgets the factor of its cap:
    check: tolerance
    by: other_default
    replace: {"softcap * (2 * tl.sigmoid": "(2 * tl.sigmoid"}
  does not rescale its values:
    check: tolerance
    replace: {"mixed * fade": "mixed"}
  masks with -10,000:
    replace: {'scores, float("-inf")': "scores, -1e4"}
  freezes the longest length in a graph:
    needs: gpu
    check: cuda graph
    wrap: |
      if not torch.cuda.is_current_stream_capturing():
          STATE["longest"] = int(lengths.max())
      return inner(q, keys, values, table, lengths.clamp(max=STATE["longest"]), softcap)
  reads its lengths on the host:
    needs: gpu
    check: cuda graph
    wrap: return inner(q, keys, values, table, lengths.clamp(max=int(lengths.max())), softcap)
  reads its query before it waits:
    needs: gpu
    check: pdl
    replace:
      "    top, total, mixed = ": "    tl.extra.cuda.gdc_wait()\n    top, total, mixed = "
      "softcap > 0\n": "softcap > 0, launch_pdl=True\n"
