"""Arguments that mean the same in every command."""

from pathlib import Path
from typing import Annotated

import typer

from ako.cli.output.terminal import Terminal

HERE = Path()

TaskFolder = Annotated[Path, typer.Argument(metavar="TASK", help="The task's folder.", show_default="here")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Timeout = Annotated[
    float, typer.Option(min=0.1, metavar="SECONDS", help="The time limit for each import, compilation or call.")
]
Accept = Annotated[
    list[str] | None,
    typer.Option(metavar="VERDICT", help="Port despite this verdict: slower, same, unclear or unchecked."),
]


def terminal(context: typer.Context) -> Terminal:
    assert isinstance(context.obj, Terminal)
    return context.obj
