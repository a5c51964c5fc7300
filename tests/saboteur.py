"""ako, with a fault just before its Nth step: saboteur.py FAULT N WORDS...

A step is a change to a file, or the start of a process or a job. Without a fault, the number of steps is printed.
"""

import atexit
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import ako.cli.main  # noqa: F401 (its imports are no steps)
from ako.__main__ import main

STEPS = ("os.rename", "os.link", "os.remove", "os.mkdir", "subprocess.Popen", "socket.connect")
fault, at, *sys.argv[1:] = sys.argv[1:]
steps = 0


def strike():
    if fault == "full disk":
        with suppress(OSError), open("ballast", "wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        return
    if fault == "SIGKILL to all":
        for children in Path("/proc/self/task").glob("*/children"):
            for pid in children.read_text().split():
                os.kill(int(pid), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGINT if fault == "SIGINT" else signal.SIGKILL)


def count(event, _):
    global steps
    if event in STEPS and (steps := steps + 1) == int(at):
        strike()


sys.dont_write_bytecode = True
sys.addaudithook(count)
atexit.register(lambda: fault or print(f"\n{steps}"))
main()
