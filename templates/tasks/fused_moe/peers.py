def sglang(x, w1, w2, weights, ids):
    """SGLang's Triton kernels, with its tuned file for these sizes. They read the settings of a server."""
    from sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe import fused_experts_impl
    from sglang.srt.runtime_context import get_context, get_parallel

    if not get_context().is_config_namespace_published("exec"):
        get_context().override_server_args().install()
        get_parallel().override_permanently(tp_group=None)
    return fused_experts_impl(x, w1, w2, weights, ids, filter_expert=False)
