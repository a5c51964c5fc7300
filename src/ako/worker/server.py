"""A fork server that holds only imports. Each job gets a process of its own, so nothing reaches the next one.

One child waits ahead of time with CUDA started. The server itself never touches the GPU.
"""

import ctypes
import gc
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass

from ako.common import protocol
from ako.common.protocol import events
from ako.worker import jobs, warmup

_PR_SET_PDEATHSIG = 1


@dataclass
class _Child:
    pid: int
    line: socket.socket  # takes the job's connection to the child
    client: socket.socket | None = None
    abandoned: bool = False

    def kill(self) -> None:
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError):
                kill(self.pid, signal.SIGKILL)


def _fork(inherited: list[socket.socket]) -> _Child:
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return _Child(pid, ours)
    try:
        os.setsid()
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for other in (ours, *inherited):
            other.close()
        warmup.warm_up(lambda: bool(select.select([theirs], [], [], 0)[0]))
        _, descriptors, _, _ = socket.recv_fds(theirs, 1, 1)
        jobs.answer(socket.socket(fileno=descriptors[0]))
    finally:
        os._exit(0)


def _is_own_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return bool(struct.unpack("3i", credentials)[1] == os.getuid())


class _Server:
    def __init__(self, listener: socket.socket, idle_seconds: float) -> None:
        self._listener, self._idle_seconds = listener, idle_seconds
        self._path, self._inode = listener.getsockname(), os.stat(listener.getsockname()).st_ino
        self._children: list[_Child] = []
        self._woken, self._waker = socket.socketpair()
        self._last_used = time.monotonic()
        self._wants_spare = True

    def _spawn(self, *also: socket.socket) -> _Child:
        held = [end for child in self._children for end in (child.line, child.client) if end]
        self._children.append(_fork([self._listener, self._woken, self._waker, *held, *also]))
        return self._children[-1]

    def _is_named(self) -> bool:
        """Tell whether the socket file is still this server's. Removing it tells the server to stop."""
        try:
            return os.stat(self._path).st_ino == self._inode
        except OSError:
            return False

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        if not _is_own_user(client):
            client.close()
            return
        child = next((child for child in self._children if not child.client), None) or self._spawn(client)
        child.client = client
        with suppress(OSError):
            socket.send_fds(child.line, [b"j"], [client.fileno()])

    def _reap(self) -> None:
        for child in list(self._children):
            pid, status = os.waitpid(child.pid, os.WNOHANG)
            if not pid:
                continue
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            self._children.remove(child)
            child.line.close()
            if child.client:
                with suppress(OSError), child.client:
                    ended = events.Ended("exit", os.waitstatus_to_exitcode(status))
                    child.client.send(b"\n" + protocol.encode(ended), socket.MSG_DONTWAIT)
                self._last_used, self._wants_spare = time.monotonic(), True

    def run(self) -> None:
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            busy = [child for child in self._children if child.client]
            idle = time.monotonic() - self._last_used > self._idle_seconds
            poller = select.poll()
            for end in (self._listener, self._woken):
                poller.register(end, select.POLLIN)
            for child in busy:
                if child.client and not child.abandoned:
                    poller.register(child.client, select.POLLRDHUP)
            leaving = not busy and (idle or not self._is_named())
            wanted = self._wants_spare and not self._children
            ready = dict(poller.poll(0 if leaving or wanted else 250))
            if self._woken.fileno() in ready:
                self._woken.recv(4096)
            for child in busy:
                if child.client and child.client.fileno() in ready:
                    child.abandoned = True
                    child.kill()
            self._reap()
            if self._listener.fileno() in ready:
                self._accept()
            elif leaving:
                break
            elif self._wants_spare and not self._children:
                self._wants_spare = False  # one that dies by itself is not replaced before the next job
                self._spawn()
        if self._is_named():
            os.unlink(self._path)
        for child in self._children:
            child.kill()
            os.waitpid(child.pid, 0)


def serve(listener: socket.socket, idle_seconds: float) -> None:
    warmup.preload()
    gc.freeze()
    _Server(listener, idle_seconds).run()
    os._exit(0)
