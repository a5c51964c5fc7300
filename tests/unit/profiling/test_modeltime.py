import json
from pathlib import Path

import pytest

from ako.common.errors import SetupError
from ako.common.records.model import Metric
from ako.profiling import modeltime


@pytest.mark.parametrize(
    ("metric", "file", "output"),
    [
        (Metric(json="runs[-1].time", unit="s"), {"runs": [{"time": 9}, {"time": 1.25}]}, '{"runs": [{"time": 3}]}'),
        (
            Metric(json="e2e.ms"),
            None,
            '{"e2e": {"ms": 7}}\nnoise {\nResult: {\n "e2e": {"ms": "1250"}\n}\n{"other": 1}',
        ),
        (Metric(json="a.b", unit="us"), None, '{"a.b": 1.25e6}'),
        (Metric(regex=r"^time: ([\d,.]+)$"), None, "time: 3\r\x1b[1mtime: 1,250.0\x1b[0m\r\n"),
        (Metric(regex=r"[\d.]+(?= tok)", unit="tokens/s"), None, "0.8 tokens/s"),
    ],
)
def test_the_time_is_read_from_json_or_from_the_output(metric, file, output):
    if file:
        Path("dump").write_text(json.dumps(file), "utf-16")
    assert modeltime.read(metric, Path("dump"), output).total_ms == pytest.approx(1250)


@pytest.mark.parametrize(
    "output", ["", '{"t": 0}', '{"t": "soon"}', '{"t": NaN}', '{"t": true}', '{"t": [1]}', "{" * 9]
)
def test_a_missing_time_is_an_error(output):
    for metric in (Metric(json="t"), Metric(regex='"t": (.*)}')):
        with pytest.raises(SetupError, match=r"model"):
            modeltime.read(metric, Path("dump"), output)


def test_a_capture_guesses_the_time_only_where_there_is_one_kind():
    bar = "Loading: 100%|###| 3/3 [00:01<00:00, rate 2.10it/s]\n"
    keys = modeltime.guess(f"{bar}step 1, latency: 3.5 s\nstep 2, latency: 1.25 s", Path("dump"))
    assert modeltime.read(Metric(**keys), Path("dump"), "latency: 1.25 s").total_ms == 1250
    assert modeltime.guess("loaded in 3 s\nlatency: 2 ms", Path("dump")) is None
