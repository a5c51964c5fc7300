from concurrent.futures import ThreadPoolExecutor

import pytest

from ako.common.errors import SetupError
from ako.task.history import History


def test_runs_kept_at_once_get_their_own_numbers(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        for folder in (tmp_path / str(attempt) for attempt in range(20)):
            numbers = pool.map(lambda _, folder=folder: History(folder).keep("edit", "hash", {}), range(8))
            assert sorted(numbers) == [entry.run for entry in History(folder).entries()] == list(range(1, 9))


def test_a_line_cut_short_loses_only_itself(tmp_path):
    history = History(tmp_path)
    history.keep("edit", "first", {})
    with (history.path / "index.jsonl").open("a") as index:
        index.write('{"run": 2, "ki')
    history.keep("edit", "second", {})
    assert [entry.solution for entry in history.entries()] == ["first", "second"]


def test_a_newer_format_is_refused_by_name(tmp_path):
    (History(tmp_path).folder(".") / "format").write_text("99\n")
    with pytest.raises(SetupError, match="format 99"):
        History(tmp_path)
