"""Talks to one worker: sends the job, reads its events, and enforces the time limit."""

import functools
import json
import secrets
import select
import socket
import subprocess
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from ako.common import protocol
from ako.common.errors import SetupError
from ako.common.protocol import events
from ako.common.protocol.events import Ended, Ready, Status
from ako.common.protocol.jobs import Job
from ako.common.records.kernel import BUILD_ALLOWANCE
from ako.runner import fork_server
from ako.system import machine, process
from ako.system.process import Output

_START_SECONDS = 300.0
_TIMEOUT_FACTORS = {"wait": float("inf"), "build": BUILD_ALLOWANCE}
_Start = Callable[..., AbstractContextManager["subprocess.Popen[bytes]"]]
_Started = tuple["subprocess.Popen[bytes]", socket.socket | None]


def _parse(line: bytes, token: str) -> object:
    """Decode an event. Only the fork server's report of an exit comes without the job's token."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        event = protocol.decode(message := json.loads(line), events)
        if message.get("token") == token or (isinstance(event, Ended) and event.how == "exit"):
            return event
    return Ended("forged")


def _events(
    connection: socket.socket, token: str, timeout: float, output: Output, alive: Callable[[], bool] = lambda: True
) -> Iterator[object]:
    """Yield the worker's events until it is gone, runs out of time or prints too much."""
    deadline, pending = time.monotonic() + max(timeout, _START_SECONDS), b""
    while not output.flooded:
        if not select.select([connection], [], [], 0.2)[0]:
            if time.monotonic() > deadline:
                yield Ended("hung")
            if not alive():  # a process that it left behind may still hold the socket
                return
            continue
        data = b""
        with suppress(ConnectionError):
            data = connection.recv(1 << 20)
        if not data:
            return
        *lines, pending = (pending + data).split(b"\n")
        for event in (_parse(line, token) for line in lines if line):
            factor = _TIMEOUT_FACTORS.get(event.kind, 1) if isinstance(event, Status) else 1
            deadline = time.monotonic() + timeout * factor
            yield event
    yield Ended("exit", process.FLOODED)


def _request(connection: socket.socket, data: bytes, output: Output | None) -> None:
    with suppress(ConnectionError):
        if output:
            data = data[socket.send_fds(connection, [data[:1]], [output.fileno()]) :]
        protocol.write(connection.fileno(), data)


def _with_server(
    python: str, job: Job, env: Mapping[str, str], timeout: float, output: Output
) -> Generator[object, None, None]:
    if connection := fork_server.connect(python, env, job.interprets):
        with connection:
            token = secrets.token_hex(8)
            _request(connection, protocol.encode(job, token=token, environment=dict(env)), output)
            yield from _events(connection, token, timeout, output)


def _start_plain(stack: ExitStack, command: Sequence[str], start: _Start) -> _Started:
    """Hand a worker its end of a pair of sockets, which needs no call that a sandbox denies."""
    ours, theirs = socket.socketpair()
    with theirs:
        stack.enter_context(ours)
        return stack.enter_context(start([*command, str(theirs.fileno())], inherited=[theirs.fileno()])), ours


def _start_wrapped(stack: ExitStack, command: Sequence[str], start: _Start) -> _Started:
    """Let a worker connect to a path, since ncu and compute-sanitizer close the descriptors that they inherit."""
    path = fork_server.folder() / f"{secrets.token_hex(5)}.job"
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except PermissionError as error:
            raise SetupError(
                f"{command[0]} needs a socket, which is denied.", "Run this outside the sandbox."
            ) from error
        stack.callback(path.unlink, missing_ok=True)
        listener.listen(1)
        child, deadline = stack.enter_context(start([*command, str(path)])), time.monotonic() + _START_SECONDS
        while child.poll() is None and time.monotonic() < deadline:
            if select.select([listener], [], [], 0.1)[0]:
                path.unlink()
                return child, stack.enter_context(listener.accept()[0])
    return child, None


def _directly(
    command: Sequence[str], job: Job, env: Mapping[str, str], timeout: float, output: Output, wrapped: bool
) -> Generator[object, None, None]:
    """Run a job in a new process. A `wrapped` one gets time to exit, which a profiler needs to write its report."""
    token = secrets.token_hex(8)
    start = functools.partial(process.started, cwd=Path(job.cwd), env=env, output=output)
    with ExitStack() as stack:
        child, connection = (_start_wrapped if wrapped else _start_plain)(stack, command, start)
        if connection:
            _request(connection, protocol.encode(job, token=token), None)
            for event in _events(connection, token, timeout, output, lambda: child.poll() is None):
                if event == Ended("done") and wrapped:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(timeout)
                yield event
        with suppress(subprocess.TimeoutExpired):
            child.wait(10)
        yield Ended("exit", child.returncode)


def exchange(
    python: str, job: Job, env: Mapping[str, str], timeout: float, wrapper: Sequence[str]
) -> Generator[object, None, None]:
    """Run a job, and yield its events. The last is Ended, and holds the end of the worker's output."""
    with Output() as output:
        command = [*wrapper, python, str(fork_server.LAUNCHER), "once", fork_server.mode(job.interprets)]
        sources = [_directly(command, job, env, timeout, output, wrapped=bool(wrapper))]
        if not wrapper and (job.interprets or not machine.gpu()):  # a second server would hold GPU memory too
            sources.insert(0, _with_server(python, job, env, timeout, output))
        for source in sources:
            began, last = False, Ended("lost")
            with closing(source):
                for event in source:
                    if isinstance(event, Ended):
                        last = event
                        break
                    began |= isinstance(event, Ready)
                    yield event
            if began or source is sources[-1]:  # if a server cannot start, a plain process shows why
                yield replace(last, output=output.text())
                return
