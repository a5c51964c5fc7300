"""The worker's entry point. It is run by path, because the host's Python need not have ako installed."""

import importlib.util
import sys
from pathlib import Path


def import_ako() -> None:
    # Putting the package's parent on sys.path would bring ako's own torch along.
    spec = importlib.util.spec_from_file_location("ako", Path(__file__).resolve().parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules["ako"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ako"])


if __name__ == "__main__":
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    import_ako()
    from ako.worker import start

    start.main(sys.argv[1], sys.argv[2], sys.argv[3:])
