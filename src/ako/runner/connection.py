"""One worker, from its start to its end: the request, its events, and the time limit."""

import json
import secrets
import select
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ako.common.records.codec import to_data
from ako.common.records.job import BUILD_ALLOWANCE, Job
from ako.runner import fork_server
from ako.system import process
from ako.system.process import Output

Event = dict[str, Any]
_START_SECONDS = 300.0
_PATIENCE = {"waiting": float("inf"), "building": BUILD_ALLOWANCE}


def _events(connection: socket.socket, token: str, timeout: float, output: Output) -> Iterator[Event]:
    """The worker's events, and `hung`, `forged` or a flood's `exit` if it comes to that, until it is gone."""
    deadline, pending = time.monotonic() + max(timeout, _START_SECONDS), b""
    while True:
        if output.flooded:
            yield {"event": "exit", "status": process.FLOODED}
            return
        if not select.select([connection], [], [], 0.2)[0]:
            if time.monotonic() > deadline:
                yield {"event": "hung"}
                return
            yield {"event": "quiet"}
            continue
        data = b""
        with suppress(ConnectionError):
            data = connection.recv(1 << 20)
        if not data:
            return
        *lines, pending = (pending + data).split(b"\n")
        for line in filter(None, lines):
            event = None
            with suppress(ValueError):
                event = json.loads(line)
            if not isinstance(event, dict) or not (event.get("token") == token or event.get("event") == "exit"):
                event = {"event": "forged"}
            deadline = time.monotonic() + timeout * _PATIENCE.get(event["event"], 1)
            yield event


def _request(connection: socket.socket, request: dict[str, Any], output: Output | None) -> None:
    data = json.dumps(request).encode() + b"\n"
    with suppress(ConnectionError):
        socket.send_fds(connection, [data[:1]], [output.fileno()] if output else [])
        connection.sendall(data[1:])


def _with_server(python: str, job: Job, env: Mapping[str, str], timeout: float, output: Output) -> Iterator[Event]:
    if connection := fork_server.connect(python, env):
        with connection:
            token = secrets.token_hex(8)
            _request(connection, {"token": token, "job": to_data(job), "environment": dict(env)}, output)
            yield from _events(connection, token, timeout, output)


def _accept(listener: socket.socket, child: "subprocess.Popen[bytes]") -> socket.socket | None:
    deadline = time.monotonic() + _START_SECONDS
    while child.poll() is None and time.monotonic() < deadline:
        if select.select([listener], [], [], 0.1)[0]:
            return listener.accept()[0]
    return None


def _directly(
    command: Sequence[str], job: Job, env: Mapping[str, str], timeout: float, output: Output, patient: bool
) -> Iterator[Event]:
    """`patient` waits for the command's own end, as a profiler needs in order to write its report."""
    token = secrets.token_hex(8)
    path = fork_server.folder() / f"{secrets.token_hex(5)}.job"
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        stack.callback(path.unlink, missing_ok=True)
        listener.listen(1)
        child = stack.enter_context(process.started([*command, str(path)], Path(job.task), env, output))
        if connection := _accept(listener, child):
            path.unlink()
            _request(stack.enter_context(connection), {"token": token, "job": to_data(job)}, None)
            for event in _events(connection, token, timeout, output):
                if event["event"] == "done" and patient:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(timeout)
                if event["event"] == "quiet" and child.poll() is not None:
                    break  # a process that it left behind still holds the socket
                yield event
        with suppress(subprocess.TimeoutExpired):
            child.wait(10)
        yield {"event": "exit", "status": child.returncode}


def converse(python: str, job: Job, env: Mapping[str, str], timeout: float, wrapper: Sequence[str]) -> Iterator[Event]:
    """Run a job. The last event is `done`, `exit`, `hung` or `forged`, and holds the end of the worker's output."""
    with Output() as output:
        command = [*wrapper, python, str(fork_server.LAUNCHER), "once" if job.interprets else "compile"]
        sources = [_directly(command, job, env, timeout, output, patient=bool(wrapper))]
        if not wrapper and job.interprets:
            sources.insert(0, _with_server(python, job, env, timeout, output))
        for source in sources:
            began, last = False, {"event": "exit", "status": -9}
            try:
                for event in source:
                    if event["event"] in ("done", "exit", "hung", "forged"):
                        last = event
                        break
                    began |= event["event"] == "ready"
                    yield event
            finally:
                source.close()  # type: ignore[attr-defined]
            if began or source is sources[-1]:  # if a server cannot start, a plain process shows why
                yield last | {"output": output.text()}
                return
