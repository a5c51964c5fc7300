"""The files that ship with ako: task templates, scaffolding and the demo."""

from pathlib import Path
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.stages import Template

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1] / "templates"


def templates() -> list[Template]:
    """Return the task templates. The first line of a template's ako.yaml is its summary."""
    return [
        Template(path.parent.name, path.read_text("utf-8").splitlines()[0].lstrip("# "))
        for path in sorted(ROOT.glob("tasks/*/ako.yaml"))
    ]


def template(name: str) -> files.Tree:
    names = [template.name for template in templates()]
    if name not in names:
        raise SetupError(f"There is no template called {name!r}.", f"Choose one of: {', '.join(names)}.")
    return tree(f"tasks/{name}")


def tree(folder: str) -> files.Tree:
    return files.read_tree(ROOT / folder)


def render(template: str, /, **values: Any) -> str:
    import jinja2  # slow to import, and most commands render nothing

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT),
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
