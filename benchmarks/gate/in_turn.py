"""The demo's denoise.py, for many processes at once: they start together, are timed one by one, and end together."""

import fcntl
import importlib
import os
import sys

GPU, batch = (os.open(os.path.join(os.environ["TURNS"], name), os.O_CREAT) for name in ("GPU", "batch"))
for lock in (GPU, batch):
    fcntl.flock(lock, fcntl.LOCK_SH)
sys.path.insert(0, os.getcwd())
denoise = importlib.import_module("denoise")
steps, denoise.STEPS = denoise.STEPS, 1
denoise.main()  # loads CUDA and its libraries; the next call writes over its times
denoise.STEPS = steps
fcntl.flock(GPU, fcntl.LOCK_UN)
fcntl.flock(GPU, fcntl.LOCK_EX)
denoise.main()
for lock in (GPU, batch):
    fcntl.flock(lock, fcntl.LOCK_UN)
fcntl.flock(batch, fcntl.LOCK_EX)
fcntl.flock(batch, fcntl.LOCK_UN)
