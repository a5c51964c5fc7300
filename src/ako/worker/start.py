"""Starts a worker. Triton decides on import whether it interprets, so that is settled first."""

import gc
import os
import socket


def _import_libraries(interpret: bool) -> None:
    import torch

    os.environ.pop("TRITON_INTERPRET", None)
    if interpret and not (torch.version.cuda and torch.cuda.device_count()):  # counting does not start CUDA
        os.environ["TRITON_INTERPRET"] = "1"


def _connection(address: str) -> socket.socket:
    if address.isdigit():  # with its kind spelled out, since a sandbox may deny the calls that would tell it
        os.set_inheritable(int(address), False)
        return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, int(address))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    return connection


def main(command: str, mode: str, words: list[str]) -> None:
    """Run the worker.

    `serve MODE FD IDLE_SECONDS` listens for jobs. `once MODE` takes a descriptor or a path, and does one job.
    MODE is `interpret` or `compile`: what Triton does without a GPU.
    """
    gc.disable()  # imports make many objects and no garbage
    _import_libraries(interpret=mode == "interpret")
    from ako.worker import jobs, server

    gc.enable()
    if command == "serve":
        server.serve(socket.socket(fileno=int(words[0])), float(words[1]))
    else:
        jobs.answer(_connection(words[0]))
        if mode == "compile":
            os._exit(0)  # otherwise a profiler must see the process end in order
