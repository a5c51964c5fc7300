from types import SimpleNamespace

import pytest
import torch

from ako.worker import jobs


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: out of memory")], ids=repr)
def test_memory_that_runs_out_in_akos_own_code_stops_the_job_without_a_traceback(error, monkeypatch):
    def work(*_):
        raise error

    sent = []
    monkeypatch.setattr(jobs, "Channel", lambda _: SimpleNamespace(job=None, send=sent.append))
    monkeypatch.setattr(jobs, "_work", work)
    jobs.answer(None)
    assert (sent[0].skip.reason, sent[0].skip.cause) == ("out_of_memory", "environment")
