"""Runs a command, and sees to it that none of its processes outlives ako, in whatever session it is.

It is run by path, as `keeper.py FD COMMAND...`. It writes the command's exit status to the socket FD, and kills all
that is left when the other end closes, which the kernel does if ako dies.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_WARM_SERVER = b"/ako/worker/launch.py\0serve\0"  # other commands may be using it


def _children() -> list[int]:
    """List this process's children, which include every orphan below it."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                with open(f"/proc/{pid}/cmdline", "rb") as command:
                    found += [] if _WARM_SERVER in command.read() else [int(pid)]
    return found


def _reap(child: int, line: int) -> None:
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == child:
                with suppress(OSError):
                    os.write(line, b"%d" % os.waitstatus_to_exitcode(status))


def main(line: int, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    os.set_inheritable(line, False)
    try:
        ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # by Python, and a child would take that over
        child = os.posix_spawnp(command[0], command, os.environ, setsid=True, setsigdef=ignored)
    except OSError as error:
        os.write(2, os.fsencode(f"Cannot start {command[0]}: {error.strerror}.\n"))
        sys.exit(127)
    threading.Thread(target=_reap, args=(child, line), daemon=True).start()
    with suppress(OSError):
        os.read(line, 1)
    deadline = time.monotonic() + 30
    while (left := _children()) and time.monotonic() < deadline:
        for pid in left:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
