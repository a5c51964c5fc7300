"""Finds, starts and stops the fork servers, which keep torch and Triton imported between commands."""

import errno
import os
import resource
import socket
import stat
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ako.common import files, locks
from ako.common.errors import SetupError
from ako.system import machine, process

LAUNCHER = Path(__file__).resolve().parents[1] / "worker" / "launch.py"
_IDLE_SECONDS = 600.0
_MOST_SERVERS = 4
_OF_ONE_COMMAND = (process.CHANGE_MARK, process.AGENT_MARK)  # a server outlasts the command
_LONGEST_FOLDER = 75  # a socket's whole path has 107 bytes at most
# Variables that libraries read when they are imported, or when CUDA starts.
_READ_EARLY = (
    "CUDA",
    "CUBLAS",
    "NVIDIA",
    "TORCH",
    "PYTORCH",
    "TRITON",
    "PYTHON",
    "LD_",
    "OMP_",
    "MKL_",
)


def folder() -> Path:
    """Return a folder that only this user can enter."""
    path = Path(os.environ.get("AKO_RUNTIME_DIR") or f"/tmp/ako-{os.getuid()}")
    if not path.is_absolute() or len(os.fsencode(path)) > _LONGEST_FOLDER:
        raise SetupError(f"{path} cannot hold a socket.", "Set AKO_RUNTIME_DIR to a short, absolute path.")
    with suppress(FileExistsError):
        path.mkdir(0o700, parents=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise SetupError(f"{path} is not a private folder of yours.", "Remove it, or set AKO_RUNTIME_DIR to another.")
    return path


def mode(interprets: bool) -> str:
    """Return the launcher's word for what Triton does without a GPU. It settles that on import."""
    return "interpret" if interprets else "compile"


def _limits() -> list[object]:
    """Return the limits that a server inherits from the command that starts it, and passes on to every worker."""
    rlimits = [resource.getrlimit(number) for name, number in vars(resource).items() if name.startswith("RLIMIT_")]
    return [rlimits, sorted(os.sched_getaffinity(0)), os.nice(0), files.read(Path("/proc/self/cgroup"))]


def _name(python: str, env: Mapping[str, str], interprets: bool) -> tuple[str, str]:
    """Return a hash of the environment that a server is for, and one of the code that it would import today."""
    early = sorted(item for item in env.items() if item[0].startswith(_READ_EARLY))
    version, search = machine.search_path(python)
    stamps = []
    for path in [*map(Path, search), *sorted(LAUNCHER.parents[1].rglob("*.py"))]:
        with suppress(OSError):
            stamps.append(path.stat().st_mtime_ns)
    environment = python, version, search, LAUNCHER, early, _limits(), interprets
    return files.digest(repr(environment).encode())[:10], files.digest(repr(stamps).encode())[:10]


def _connect(path: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except OSError:
        connection.close()
        return None
    return connection


def _is_denied() -> bool:
    """Tell whether a sandbox denies connections."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(os.devnull) == errno.EPERM


def _idle_seconds() -> float:
    try:
        return float(os.environ.get("AKO_SERVER_IDLE") or _IDLE_SECONDS)
    except ValueError as error:
        raise SetupError("AKO_SERVER_IDLE is not a number.", "Set it to a number of seconds.") from error


def connect(python: str, env: Mapping[str, str], interprets: bool) -> socket.socket | None:
    """Return a connection to this environment's server, which is started if need be. None if there can be no server."""
    if machine.flag("AKO_NO_SERVER") or _is_denied():
        return None
    family, code = _name(python, env, interprets)
    path = folder() / f"{family}-{code}.server"
    with locks.locked(folder() / "lock"):
        if connection := _connect(path):
            with suppress(OSError):
                os.utime(path)
            return connection
        for outdated in folder().glob(f"{family}-*.server"):
            outdated.unlink(missing_ok=True)
        most = max(_MOST_SERVERS, len(machine.uuids()) + 1)
        with suppress(OSError):  # one has just ended by itself
            for unused in sorted(folder().glob("*.server"), key=os.path.getmtime)[: 1 - most]:
                unused.unlink()
        with socket.socket(socket.AF_UNIX) as listener, suppress(OSError):
            listener.bind(str(path))
            listener.listen(64)
            command = [python, str(LAUNCHER), "serve", mode(interprets), str(listener.fileno()), str(_idle_seconds())]
            quiet = subprocess.DEVNULL
            server = subprocess.Popen(
                command,
                -1,
                None,
                quiet,
                quiet,
                quiet,
                cwd="/",
                env={name: value for name, value in env.items() if name not in _OF_ONE_COMMAND},
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
            server.returncode = 0  # it is meant to outlive this process
        return _connect(path)


def _processes() -> list[Path]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (
                b"/ako/worker/launch.py\0serve\0" in (entry / "cmdline").read_bytes()
                and entry.stat().st_uid == os.getuid()
            ):
                settings = (entry / "environ").read_bytes().split(b"\0")
                if [s for s in settings if s.startswith(b"AKO_RUNTIME_DIR=")] == _own_setting():
                    found.append(entry)
    return found


def _own_setting() -> list[bytes]:
    value = os.environb.get(b"AKO_RUNTIME_DIR")
    return [] if value is None else [b"AKO_RUNTIME_DIR=" + value]


def running() -> int:
    listening = Path("/proc/net/unix").read_text(errors="replace")
    return sum(f" {path}\n" in listening for path in folder().glob("*.server"))


def stop() -> int:
    """Stop the servers by removing their sockets. Each finishes the job that it is running."""
    count, deadline = running(), time.monotonic() + 5
    for path in folder().glob("*.server"):
        path.unlink(missing_ok=True)
    while _processes() and time.monotonic() < deadline:
        time.sleep(0.05)
    return count
