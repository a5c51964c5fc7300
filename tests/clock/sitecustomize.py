"""Injects times into the tests' workers: a call takes one microsecond for each line of Python that it runs.

So no verdict depends on the machine's load. The calls are still made and checked. REAL_CLOCK=1 turns this off.
The seeds of a test's jobs follow from its name and from TEST_SEED.
"""

import atexit
import gc
import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace


def inject(eager):
    measured = eager.WallTimer.sample
    importlib.import_module("ako.worker.timers.sampling")._RESOLUTION["wall"] = 1e-4

    def sample(timer, side, isolated=False):
        microseconds, task, lines = measured(timer, side), timer.copies.trial.task, []
        if os.environ.get("REAL_CLOCK"):
            return microseconds

        def count(frame, event, _):
            if "/ako/worker/" not in frame.f_code.co_filename:
                lines.append(event)
            return count

        arguments = timer.copies.given(side)[0]
        with task.running(side):
            sys.settrace(count)
            try:
                task.invoke(side, arguments)
            finally:
                sys.settrace(None)
        return float(lines.count("line"))

    eager.WallTimer.sample = sample


def fix_seeds(jobs):
    import random

    def seeded():
        return random.Random(os.environ.get("PYTEST_CURRENT_TEST", "") + os.environ.get("TEST_SEED", ""))

    jobs.random = SimpleNamespace(SystemRandom=seeded)


spec = importlib.util.spec_from_file_location("patching", Path(__file__).parents[2] / "src/ako/common/patching.py")
spec.loader.exec_module(patching := importlib.util.module_from_spec(spec))
if any(word.endswith("worker/launch.py") for word in sys.orig_argv):
    patching.after_import("ako.worker.timers.eager", inject)
else:
    patching.after_import("ako.runner.jobs", fix_seeds)
    gc.set_threshold(100_000)  # the collector takes a third of a short program that imports torch
    atexit.register(gc.freeze)
