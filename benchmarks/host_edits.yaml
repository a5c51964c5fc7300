# For each kernel: its host, what `ako init` starts from, settings for ako.yaml, the harness from `make_inputs` on, and two edits.
# An edit is a file of the task, a regular expression, and its replacement. The wrong one is made on top of the right one.
jit:
  host: sglang
  from: python/sglang/kernels/ops/elementwise/add_constant.py:add_constant
  settings:
    cases: [{length: 524288}, {length: 16777219}]
    vary: [length]
  harness: |
    def make_inputs(device, length):
        return torch.randint(-1000, 1000, (length,), device=device, dtype=torch.int32), 7


    def reference(src, constant):
        return src + constant
  right: [add_constant.cuh, '(kVectorizedMinElements = 1 <<) 20', '\1 16']
  wrong: [add_constant.cuh, 'tail_idx < length', 'tail_idx + 1 < length']
triton:
  host: sglang
  from: python/sglang/kernels/ops/attention/merge_state.py:merge_state_triton
  settings:
    cases: [{tokens: 512}, {tokens: 4096}]
    vary: [tokens]
  harness: |
    def make_inputs(device, tokens):
        parts = [(torch.randn(tokens, 32, 128, device=device).bfloat16(), torch.randn(tokens, 32, device=device)) for _ in "ab"]
        return *parts[0], *parts[1]
  right: [merge_state.py, '(output_lse is not None,)', '\1 num_warps=1,']
  wrong: [merge_state.py, 'tl.maximum\(p_lse, s_lse\)', 'p_lse']
sgl_kernel:
  host: sgl_kernel
  from: python/sglang/kernels/aot/csrc/moe/moe_sum.cu:moe_sum
  settings:
    cases: [{tokens: 512}, {tokens: 4096}]
    vary: [tokens]
  harness: |
    def make_inputs(device, tokens):
        parts = torch.randn(tokens, 4, 2048, device=device).bfloat16()
        return parts, parts.new_empty(tokens, 2048)
  right: [moe_sum.cu, '(hidden_size,) 1024', '\1 256']
  wrong: [moe_sum.cu, 'k < TOPK', 'k + 1 < TOPK']
vllm:
  host: vllm
  from: csrc/attention/merge_attn_states.cu:merge_attn_states
  settings:
    cases: [{tokens: 512}, {tokens: 4096}]
    vary: [tokens]
  harness: |
    def make_inputs(device, tokens):
        values = {name: torch.randn(tokens, 32, 128, device=device).bfloat16() for name in ("prefix_output", "suffix_output")}
        lse = {name: torch.randn(32, tokens, device=device) for name in ("prefix_lse", "suffix_lse")}
        results = {"output": torch.empty_like(values["prefix_output"]), "output_lse": torch.empty_like(lse["prefix_lse"])}
        return results | values | lse | {"prefill_tokens_with_context": None}
  right: [merge_attn_states.cu, '(NUM_THREADS =) 128', '\1 256']
  wrong: [merge_attn_states.cu, '(s_scale =) s_se', '\1 p_se']
