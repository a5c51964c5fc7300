import sys
from pathlib import Path

import pytest
from integration.stages import test_model_gate as shared

from ako.runner import instrumented


def test_the_peak_of_memory_outlasts_a_reset():
    script = "import torch; torch.empty(2**20, 25, device='cuda'); torch.cuda.reset_peak_memory_stats()"
    assert instrumented.run([sys.executable, "-c", script], Path.cwd(), sys.executable, 99, ["memory"]).of(
        "memory"
    ) == [100 << 20]


@pytest.mark.parametrize("how", ["", "compiled"])
def test_an_edited_wrapper_that_never_launches_its_kernel_is_no_proof(how):
    shared.test_an_edited_wrapper_that_never_launches_its_kernel_is_no_proof(how)
