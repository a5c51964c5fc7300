import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from ako.common import locks
from ako.worker.gpu_lock import GpuLock
from ako.worker.languages.cpp.language import Cpp
from ako.worker.loaded_task import LoadedTask

UUID = f"worker-test-{os.getpid()}"


@pytest.fixture
def lock():
    yield GpuLock(SimpleNamespace(send=print), SimpleNamespace(uuid=lambda: UUID))
    for path in Path("/tmp").glob(f"ako-gpu-{UUID}*.lock"):
        path.unlink()


def is_free():
    def give_up():
        raise TimeoutError

    try:
        with locks.gpu(UUID, exclusive=True, on_wait=give_up):
            return True
    except TimeoutError:
        return False


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_check_leaves_the_gpu_while_it_compiles_and_a_measurement_keeps_it(lock, exclusive):
    with lock.held(exclusive):
        with lock.released_if_shared():
            assert is_free() != exclusive
        assert not is_free()
    assert is_free()


def test_a_release_within_another_does_not_take_the_lock_back(lock):
    with lock.held(exclusive=True), lock.released():
        with lock.released():
            pass
        assert is_free()


def test_a_build_does_not_wait_for_the_gpu_before_its_call_ends(lock, monkeypatch):
    """SGLang's builder holds a lock of its own around the build, which a run that shares the GPU may want."""
    monkeypatch.setattr(shutil, "which", str)
    cpp = Cpp(SimpleNamespace(send=print), SimpleNamespace(is_gpu=True), lock, None)

    def builds_and_launches(*_):
        with cpp._building("kernel", cuda=True):
            pass
        return is_free()

    task = SimpleNamespace(lock=lock, call=SimpleNamespace(invoke=builds_and_launches))
    with lock.held(exclusive=False):
        assert LoadedTask.invoke(task, SimpleNamespace(entry=None), None)
        assert not is_free()


def test_a_sanitized_call_keeps_the_gpu_after_its_build(lock, monkeypatch):
    monkeypatch.setattr(shutil, "which", str)
    cpp = Cpp(SimpleNamespace(send=print), SimpleNamespace(is_gpu=True), lock, None)
    with lock.held(exclusive=False, keep=True):
        with cpp._building("kernel", cuda=True):
            pass
        assert not is_free()
    with lock.held(exclusive=False), cpp._building("kernel", cuda=True):
        assert is_free()
