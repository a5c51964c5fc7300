import pytest
from integration.stages.test_peers import PEERS
from world import ako, configure, plain_task, write


def test_on_a_gpu_a_copy_is_timed_too_and_an_uncapturable_peer_apart():
    task = write(
        plain_task("t"), {"peers.py": PEERS + "\n    def syncs(x):\n        x[0, 0].item()\n        return x * 2\n"}
    )
    configure(
        task, cases=[{"rows": 2**21 + 4}], peers={name: f"peers.py:{name}" for name in ("syncs", "picky", "wrong")}
    )
    found = ako("bench", task, "--peers", "--json").json["cases"][0]["comparison"]
    assert [peer["method"] for peer in found["peers"]] == ["cupti", None, "graph"]
    assert found["copy_us"] == pytest.approx(found["solution_us"], rel=0.1)  # also at a size that is not round
