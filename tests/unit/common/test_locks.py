import os
import threading
from pathlib import Path

from ako.common import gpulock


def test_a_measurement_has_the_card_alone():
    card, order, waiting = f"test-{os.getpid()}", [], threading.Event()

    def measure():
        with gpulock.turn(card, alone=True, on_wait=waiting.set):
            order.append("measurement")

    with gpulock.turn(card, alone=False), gpulock.turn(card, alone=False):
        (thread := threading.Thread(target=measure)).start()
        assert waiting.wait(30)
        order.append("checks")
    thread.join()
    for lock in Path("/tmp").glob(f"ako-gpu-{card}*.lock"):
        lock.unlink()
    assert order == ["checks", "measurement"]
