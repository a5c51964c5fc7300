"""Git URLs: when two name the same repository, and how to show one without its secrets."""

import re
from pathlib import Path
from urllib.parse import unquote

from ako.common import files

_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?:[^/]*@)?(?P<host>[^/]*?)(?::(?P<port>\d*))?(?P<path>/.*)?", re.I)
_SCP = re.compile(r"(?:[^/@]*@)?(?P<host>[^/:]+):(?P<path>.*)")
_USERINFO = re.compile(r"\b(?P<scheme>[a-z][a-z0-9+.-]{0,15})://(?P<user>[^/\s]*)@", re.I)
_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s'\"]*", re.I)
_DEFAULT_PORTS = {"http": "80", "https": "443", "git": "9418"}


def redact(text: str) -> str:
    """`text` with the credentials removed from every URL in it. An SSH login name is not a secret."""

    def public(match: re.Match[str]) -> str:
        login = match["user"].partition(":")[0] + "@" if "ssh" in match["scheme"].lower() else ""
        return f"{match['scheme']}://{login}"

    return _QUERY.sub(r"\1", _USERINFO.sub(public, text))


def is_path(url: str) -> bool:
    return not (_URL.fullmatch(url) or _SCP.fullmatch(url))


def absolute(url: str, base: Path) -> str:
    """`url`, or where it is a path, that path as seen from `base`."""
    return str((base / files.typed(url)).resolve()) if is_path(url) else url


def identity(url: str, base: Path) -> str:
    """A string that is equal for all spellings of one repository."""
    url = redact(url.strip())
    if match := _URL.fullmatch(url):
        scheme, host, port, path = match["scheme"].lower(), match["host"], match["port"], unquote(match["path"] or "")
        if scheme == "file":
            return _local(Path(path))
        # One server offers SSH on any port it likes, but another HTTP port is another server.
        if port and port != _DEFAULT_PORTS.get(scheme, port):
            host = f"{host}:{port}"
    elif match := _SCP.fullmatch(url):
        host, path = match["host"], match["path"]
    else:
        return _local(base / files.typed(url))
    return f"{host}/{path.strip('/')}".lower().removesuffix(".git")


def _local(path: Path) -> str:
    path = path.resolve()
    if path.name == ".git":
        return str(path.parent)
    return str(path) if path.exists() or path.suffix == ".git" else f"{path}.git"
