"""Executors, which decide where a task is measured: in this process, on a named GPU, or on a Ray cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from ako.common.errors import SetupError
from ako.common.records.common import Progress
from ako.executors.base import HERE, Executor
from ako.system import machine

__all__ = ["HERE", "Executor", "opened"]


@contextmanager
def opened(gpus: str | None, ray: str | None, progress: Progress) -> Iterator[Executor]:
    if gpus is not None and ray not in (None, "local"):
        raise SetupError("A Ray cluster chooses the GPUs itself.", "Leave out --gpus, or give --ray local.")
    uuids = machine.chosen_gpus(gpus, machine.uuids()) if gpus is not None else []
    if ray is not None:
        from ako.executors.ray import joined

        with joined(ray, uuids, progress) as executor:
            yield executor
    else:
        from ako.executors.local_gpus import LocalGpus

        yield LocalGpus(uuids) if uuids else Executor()
