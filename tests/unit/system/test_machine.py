import pytest

from ako.common.errors import SetupError
from ako.system import machine


def test_gpus_are_counted_among_the_visible_ones(monkeypatch):
    known = ["GPU-a1", "GPU-b2", "GPU-c3"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert machine.chosen_gpus("all", known) == known and machine.chosen_gpus("2, GPU-a,2", known) == [
        "GPU-c3",
        "GPU-a1",
    ]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-b")
    assert machine.chosen_gpus("0,1", known) == ["GPU-c3", "GPU-b2"]
    for hidden in ("2", "GPU-a1", ""):
        with pytest.raises(SetupError, match="There is no GPU"):
            machine.chosen_gpus(hidden, known)
