"""Sets of files: reading, hashing, and writing them whole or not at all."""

import filecmp
import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

Tree = dict[str, bytes]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def same(first: Path, second: Path) -> bool:
    filecmp.clear_cache()
    return filecmp.cmp(first, second, shallow=False)


def file_digest(path: Path) -> str:
    data = read(path)
    return "missing" if data is None else digest(data)


def tree_digest(tree: Tree) -> str:
    return digest("\0".join(f"{name}\0{digest(tree[name])}" for name in sorted(tree)).encode(errors="surrogateescape"))


def read_tree(folder: Path, endings: tuple[str, ...] = ("",)) -> Tree:
    """The files under `folder`, less hidden ones and what Python and editors leave behind."""
    tree = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for name in names:
            path = Path(parent, name)
            if (
                not name.startswith(".")
                and not name.endswith(("~", ".pyc"))
                and name.endswith(endings)
                and path.is_file()
            ):
                tree[path.relative_to(folder).as_posix()] = path.read_bytes()
    return dict(sorted(tree.items()))


def write(path: Path, data: bytes | None) -> None:
    """Replace a file in one step, keeping its mode and any symbolic link to it. None removes it."""
    if data is None:
        path.unlink(missing_ok=True)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        draft.write_bytes(data)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def changing(folder: Path, changes: Mapping[str, bytes | None]) -> Iterator[None]:
    """Write `changes` under `folder`, and take them back if that or the block fails."""
    before = {name: read(folder / name) for name in changes}
    made = {parent for name in changes for parent in (folder / name).parents if not parent.exists()}
    try:
        for name, data in changes.items():
            write(folder / name, data)
        yield
    except BaseException:
        for name, data in before.items():
            if read(folder / name) != data:
                write(folder / name, data)
        for parent in sorted(made, reverse=True):
            with suppress(OSError):
                parent.rmdir()
        raise


def write_tree(folder: Path, changes: Mapping[str, bytes | None]) -> None:
    with changing(folder, changes):
        pass


def shown(path: Path) -> str:
    """A path as the user would type it from here."""
    relative = os.path.relpath(path)
    return relative if relative.count("..") <= 2 else str(path)


def quoted(path: Path) -> str:
    return shlex.quote(shown(path))
