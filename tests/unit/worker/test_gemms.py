import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ako.worker.checks import gemms


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_gemms_run_in_float32_and_keep_their_dtype(mode):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "mm" in func.name() or "linear" in func.name():
                seen.append(args[0].dtype)
            return func(*args, **(kwargs or {}))

    layer, x = torch.nn.Linear(8, 4).bfloat16(), torch.randn(2, 3, 8).bfloat16()
    with mode(), Watch(), gemms.in_float32():
        if (result := layer(x)).requires_grad:
            result.sum().backward()
    torch.testing.assert_close(result, layer(x))
    assert set(seen) == {torch.float32}
