"""The folders in which builds are kept, each named by a hash of all that goes into it."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ako.common import locks

_KEPT_SECONDS = 14 * 24 * 3600


def folder(key: str) -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ako", "builds")
    return Path(os.environ.get("AKO_BUILD_DIR") or shared).expanduser().resolve() / key


def problem() -> str | None:
    """Say why nothing can be built in the cache, if that is so."""
    if len(str(root := folder("")).split()) > 1:
        return f"the builders cannot work in {root}, a folder with a space in its path"
    with suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    return None if root.is_dir() and os.access(root, os.W_OK) else f"the folder for builds, {root}, cannot be written"


@contextmanager
def taken(build: Path, files: Mapping[str, bytes]) -> Iterator[None]:
    """Lock a build's folder, and write `files` into it. An unchanged file keeps its time, for ninja."""
    if not build.is_dir():
        _forget_unused(build.parent)
    build.mkdir(parents=True, exist_ok=True)
    with locks.locked(build / "used"):
        (build / "used").touch()
        (build / "lock").unlink(missing_ok=True)  # torch waits for ever for the lock of a build that was killed
        for name, data in files.items():
            if not (path := Path(name)).is_file() or path.read_bytes() != data:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        yield


def _forget_unused(root: Path) -> None:
    for used in root.glob("*/used"):
        with suppress(OSError):
            if (used.parent / "build.ninja").exists() and time.time() - used.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(used.parent)


def compiled(build: Path) -> set[str]:
    """Return the files that the compilers read. Empty where they keep no record."""
    listing = subprocess.run(["ninja", "-t", "deps"], cwd=build, capture_output=True, check=False).stdout
    names = [os.fsdecode(line[4:]) for line in listing.splitlines() if line.startswith(b"    ")]
    return {os.path.normpath(os.path.join(build, name)) for name in names}
