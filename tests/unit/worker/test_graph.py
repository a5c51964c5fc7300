from types import SimpleNamespace

from ako.worker.devices import cuda, cuda_launches
from ako.worker.timers.graph import GraphTimer


def test_every_replay_starts_with_the_short_gaps(monkeypatch):
    """One reset for a sample leaves its later replays 1 µs a call slower on an H100, and the median on either side."""
    steps = []
    monkeypatch.setattr(cuda_launches, "reset_gaps", lambda: steps.append("reset"))
    monkeypatch.setattr(cuda, "flush_l2", lambda: steps.append("flush"))
    monkeypatch.setattr(cuda, "timed", lambda replay: replay())
    graph = SimpleNamespace(replay=lambda: steps.append("replay"))
    for _ in range(2):
        GraphTimer._replay(SimpleNamespace(_flushes=True), graph)
    assert steps == ["reset", "flush", "replay"] * 2
