import json
import random
from pathlib import Path

import pytest

from ako.common.errors import SetupError
from ako.profiling import perfdump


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
