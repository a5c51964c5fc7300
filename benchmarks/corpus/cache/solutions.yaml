right:
  tests for exactly -1:
    replace: {"slot >= 0": "slot != -1"}
  masks its store:
    replace: {"if slot >= 0:": "if True:", "row * scale, columns < width": "row * scale, (columns < width) & (slot >= 0)"}
  goes backwards:
    replace: {"tl.program_id(0).to": "(tl.num_programs(0) - 1 - tl.program_id(0)).to"}
  is autotuned:
    replace:
      "@triton.jit": "@triton.autotune([triton.Config({'BLOCK': n}) for n in (128, 64)], ['width'])\n@triton.jit"
      ", BLOCK=128": ""
wrong:
  writes padding before the cache:
    check: guard band
    by: sentinel
    replace: {"if slot >= 0:": "if True:"}
  writes padding into slot 0:
    check: tolerance
    by: sentinel
    replace: {"    if slot >= 0:": "    slot = tl.maximum(slot, 0)\n    if True:"}
  takes slot 0 for padding:
    check: tolerance
    by: empty
    replace: {"slot >= 0": "slot > 0"}
  multiplies slots in 32 bits:
    needs: full
    by: far_pages
    replace: {"token).to(tl.int64)": "token)"}
  ignores its scale:
    check: tolerance
    by: other_default
    replace: {"row * scale": "row"}
  stops early in its second configuration:
    needs: full
    check: tolerance
    by: configuration
    replace:
      "@triton.jit": "@triton.autotune([triton.Config({'BLOCK': n}) for n in (128, 64)], ['width'])\n@triton.jit"
      ", BLOCK=128": ""
      # That configuration also idles, so that the autotuner does not choose it for the case.
      "for start in range(0, width, BLOCK)": |-
        if BLOCK == 64:
                    for _ in range(30):
                        slot = tl.load(slots_ptr + tl.where(slot < 0, 0, token), volatile=True).to(tl.int64)
                for start in range(0, 1)
  autotunes a kernel that clears its copy of the rows:
    check: tolerance
    replace:
      "@triton.jit": "@triton.autotune([triton.Config({}, num_warps=n) for n in (2, 4)], ['width'])\n@triton.jit"
      "row * scale, columns < width)": "row * scale, columns < width)\n            tl.store(rows_ptr + token * width + columns, row * 0, columns < width)"
      "rows.contiguous()": "rows.contiguous().clone()"
  frees a workspace that a graph uses:
    needs: gpu
    check: cuda graph
    wrap: |
      if len(STATE.get("staged", ())) < rows.numel() + 1:
          STATE["staged"] = torch.empty(rows.numel() + 1, device=rows.device, dtype=rows.dtype)
      inner(STATE["staged"][: rows.numel()].view(rows.shape).copy_(rows), cache, slots, scale)
