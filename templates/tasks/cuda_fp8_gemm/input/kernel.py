import torch


def fp8_gemm(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    given = [tensor for tensor in (a, b.T, a_scales, b_scales, bias) if tensor is not None]
    assert a.is_cuda and torch.cuda.get_device_capability(a.device) == (9, 0), "a Hopper GPU"
    assert all(tensor.is_contiguous() and tensor.data_ptr() % 16 == 0 for tensor in given), "dense, aligned arguments"
    assert all(size > 0 and size % 16 == 0 for size in b.shape), "k and n must be multiples of 16"
    return torch._scaled_mm(a, b, a_scales[:, None], b_scales[None, :], bias, out_dtype=torch.bfloat16)
