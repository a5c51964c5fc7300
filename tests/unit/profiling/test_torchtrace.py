import gzip
import json
import random
from pathlib import Path

import pytest
from integration.stages.test_scan import kernel

from ako.common.errors import SetupError
from ako.profiling import torchtrace


def test_a_trace_reads_the_same_however_it_is_saved_and_split(monkeypatch):
    rng = random.Random(0)
    for _ in range(60):
        names = ["".join(rng.choices('ab"\\{}[],: é𝛼\t', k=5)) for _ in range(3)]
        events = [kernel(rng.choice(names), rng.choice([3, 0.25, 1e-3])) for _ in range(rng.randint(1, 20))]
        whole = rng.choice([events, {"n": -12345.5e-3, "ok": True, "s": "traceEvents", "traceEvents": events, "z": 1}])
        text = json.dumps(whole, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)
        data = text.replace("\n", rng.choice(["\n", "\r\n"])).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        Path("t").write_bytes(gzip.compress(data) if rng.random() < 0.5 else data)
        monkeypatch.setattr(torchtrace, "_PIECE", rng.choice([1, 7, 64, 1 << 20]))
        found = torchtrace.read(Path("t"))
        times = {name: [e["dur"] for e in events if e["name"] == name] for name in names}
        assert found.whole and found.totals == {n: [len(t), pytest.approx(sum(t))] for n, t in times.items() if t}


@pytest.mark.parametrize("data", [b"\x1f\x8bnot gzip at all", b"name,time\nk,1\n" * 9, b'{"a":1}', b"[{]" * 99])
def test_what_is_no_trace_is_refused(data):
    Path("t").write_bytes(data)
    with pytest.raises(SetupError, match="cannot be read as a trace"):
        torchtrace.read(Path("t"))
