import pytest
from world import ako, configure, plain_task, write

PEERS = """
    import os


    def slow(x):
        return [x * 2 for _ in range(30)][0]


    def wrong(x):
        return x * 3


    def absent(x):
        import no_such_library


    def picky(x):
        if len(x) > 4:
            raise NotImplementedError("four rows at most")
        return x * 2


    def crashes(x):
        os.abort()


    def spoils(x):
        return x.mul_(2)


    def raises(x):
        return x[99]
"""


@pytest.fixture
def task():
    return write(plain_task("t", cases=[{"rows": 4}, {"rows": 6}]), {"peers.py": PEERS})


def test_no_peer_stops_another_or_changes_the_verdict(task):
    configure(
        task,
        peers={
            name: f"peers.py:{name}" for name in ("crashes", "spoils", "absent", "raises", "wrong", "picky", "slow")
        },
    )
    result = ako("bench", task, "--peers", "--json").json
    first, second = ({peer["name"]: peer for peer in case["comparison"]["peers"]} for case in result["cases"])
    statuses = {"crashes": "failed", "absent": "missing", "raises": "failed", "wrong": "wrong", "slow": "correct"}
    assert {name: peer["status"] for name, peer in first.items()} == statuses | {"spoils": "failed", "picky": "correct"}
    assert {name: peer["status"] for name, peer in second.items()} == statuses | {
        "spoils": "failed",
        "picky": "skipped",
    }
    assert result["verdict"] == "faster" and second["slow"]["interval"][0] > 2 and second["absent"]["us"] is None


def test_a_missing_peer_is_a_note_locally_and_fails_in_ci_unless_optional(task):
    configure(task, peers={"Other": "peers.py:absent", "Slow": "peers.py:slow"})
    assert "Other is not installed: No module named 'no_such_library'" in ako("bench", task, "--peers").out
    result = ako("bench", task, "--peers", "--json", status=1, CI="true").json
    assert "Other" in result["error"]["message"] and result["cases"][0]["comparison"]["peers"][1]["us"]
    configure(task, peers={"Other": {"entry": "peers.py:absent", "optional": True}})
    ako("bench", task, "--peers", CI="true")


def test_peers_must_be_named(task):
    assert "names no peers" in ako("bench", task, "--peers", status=2).err
    configure(task, peers={"Other": "nowhere.py:f"})
    assert "nowhere.py" in ako("bench", task, status=2).err
