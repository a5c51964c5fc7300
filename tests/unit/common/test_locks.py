import os
import threading
from pathlib import Path

from ako.common import gpulock


def test_a_measurement_has_the_gpu_alone():
    device, order, waiting = f"test-{os.getpid()}", [], threading.Event()

    def measure():
        with gpulock.turn(device, alone=True, on_wait=waiting.set):
            order.append("measurement")

    with gpulock.turn(device, alone=False), gpulock.turn(device, alone=False):
        (thread := threading.Thread(target=measure)).start()
        assert waiting.wait(30)
        order.append("checks")
    thread.join()
    for lock in Path("/tmp").glob(f"ako-gpu-{device}*.lock"):
        lock.unlink()
    assert order == ["checks", "measurement"]
