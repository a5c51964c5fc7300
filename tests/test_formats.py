"""URLs, perf dumps, and the difference between an edit and a comment."""

import json
import random
from pathlib import Path

import pytest

from ako.common.errors import SetupError
from ako.common.source import edits
from ako.git import urls
from ako.profiling import perfdump

SAME = [
    "git@host:a/b.git",
    "https://host/A/b/",
    "ssh://git@host/a/b",
    "ssh://git@host:2222/a/b.git",
    "https://u:t@HOST:443/a/b.git",
]


def test_spellings_of_one_repository():
    assert len({urls.identity(url, Path()) for url in SAME}) == 1
    others = [
        "https://host.example/a/b",
        "https://host/a/bc",
        "https://host@other/a/b",
        "https://host:8443/a/b",
        "host/a/b",
    ]
    assert len({urls.identity(url, Path()) for url in [SAME[0], *others]}) == 6


def test_no_secret_survives_redaction():
    rng = random.Random(0)
    for _ in range(300):
        secret = "S" + "".join(rng.choices("abXY09-_.~%:@", k=8))
        url = rng.choice(["https://{}@h/a", "https://me:{}@h/a", "ssh://me:{}@h/a", "https://h/a?token={}"]).format(
            secret
        )
        shown = urls.redact(f"cannot reach '{url}' now")
        assert secret not in shown and shown.endswith("h/a' now")


def dump(data):
    Path("dump.json").write_text(json.dumps(data))
    return perfdump.read(Path("dump.json"))


def test_denoise_time_is_the_sum_of_the_right_stages():
    rng = random.Random(0)
    counted, others = ["DenoisingStage", "LTX2RefinementStage"], ["MOVABeforeDenoisingStage", "DecodingStage"]
    for _ in range(100):
        steps = [{"name": name, "duration_ms": rng.uniform(1, 9)} for name in rng.choices(counted + others, k=3)]
        expected = sum(step["duration_ms"] for step in steps if step["name"] in counted) or 7
        assert dump({"steps": steps, "denoise_steps_ms": [{"step": 0, "duration_ms": 7}]}).denoise_ms == expected


@pytest.mark.parametrize("data", [[], {}, {"steps": 3}, {"total_duration_ms": "fast"}, {"denoise_steps_ms": [-1]}])
def test_a_dump_without_times_is_an_error(data):
    with pytest.raises(SetupError, match="perf dump"):
        dump(data)


SOURCE = (
    "BLOCK = 1\ndef kernel():\n    return BLOCK\ndef run(gpu):\n    if gpu:\n        return kernel()\n    return 0\n"
)


@pytest.mark.parametrize(
    ("old", "new", "reach"),
    [
        ("return 0", "return (0)  # a comment", (False, True, [])),
        ("return 0", "return 1", (True, True, [])),
        ("return BLOCK", "return 2", (True, False, ["k.py:kernel"])),
        ("BLOCK = 1", "BLOCK = 2", (True, False, ["k.py:BLOCK"])),
        ("return kernel()", "return -kernel()", (True, False, ["k.py:run"])),
    ],
)
def test_a_fallback_does_not_reach_the_kernel(old, new, reach):
    trace = edits.Trace({"k.py"}, {("k.py", 5), ("k.py", 7)})
    found = edits.reach({"k.py": SOURCE.encode()}, {"k.py": SOURCE.replace(old, new).encode()}, trace, "run")
    assert (found.edited, found.any_ran, found.unreached) == reach
