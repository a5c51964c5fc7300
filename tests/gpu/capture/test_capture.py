from pathlib import Path

import pytest
import yaml
from integration.capture.test_capture import made_host
from world import ROOT, ako


def test_replays_of_a_graph_count_and_a_kernels_writes_are_seen():
    made_host({"model.py": (ROOT / "tests/fixtures/graphed_model.py").read_text().partition("    with torch.prof")[0]})
    ako("init", "task", "--from", "host/model.py:scale", "--capture", "python host/model.py")
    settings = yaml.safe_load(Path("task/ako.yaml").read_text())
    assert (settings["usage"]["calls"], settings["mutates"]) == ([1 + 2 * 50], ["out"])
    assert 0.1 < settings["usage"]["model_ms"] < 2
    assert ako("bench", "task", "--json").json["prediction"]["speedup"] == pytest.approx(1, abs=0.3)
