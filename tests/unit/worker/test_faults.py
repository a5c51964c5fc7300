import runpy
from pathlib import Path

import pytest
import torch

from ako.worker import faults


@pytest.mark.skipif(bool(torch.version.cuda), reason="a CUDA build of torch may have seen the GPU already")
@pytest.mark.parametrize(
    ("code", "excused"),
    [
        ("x.cuda()", True),
        ("torch.empty(1, device='cuda')", True),
        ("torch.cuda.get_device_capability()", True),
        ("torch.cuda.current_stream(x.device)", True),
        ("assert x.is_cuda", True),
        ("assert (\n    x.is_contiguous()\n    and x.device.type == 'cuda'\n), 'bad input'", True),
        ("if not x.is_cuda:\n    raise ValueError('unsupported')", True),
        ("pad_cuda(x)", False),
        ("x.cuda_pad()", False),
        ("torch.cuda.no_such_function()", False),
        ("import cuda_helpers", False),
        ("assert len(x) % 2 == 0, 'the CUDA kernel needs an even size'", False),
        ("if len(x) % 2:\n    raise ValueError('x must be a CUDA tensor of even size')", False),
        ("{}['gpu']", False),
    ],
)
def test_only_real_evidence_excuses_an_error_for_lack_of_a_gpu(code, excused):
    Path("kernel.py").write_text(f"import torch\nx = torch.ones(3)\n{code}\n")
    with pytest.raises(Exception) as raised:
        runpy.run_path(str(Path("kernel.py").resolve()))
    assert faults.needs_gpu(raised.value) == excused
