"""Prints tables."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ako.cli.output.screen import inert

STYLES = {
    "faster": "green",
    "passed": "green",
    "slower": "red",
    "wrong": "bold red",
    "failed": "bold red",
    "refused": "bold red",
    "broken": "bold red",
    "timeout": "red",
    "unclear": "yellow",
    "unchecked": "yellow",
    "skipped": "yellow",
}


def table(
    console: Console,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Collection[str] = (),
    spare: Sequence[str] = (),
) -> None:
    """Print the columns that hold anything. Those in `spare` are left out, in that order, until the table fits."""
    columns = {
        title: cells
        for title, *cells in zip(header, *rows, strict=True)
        if any(cell not in ("", "-") for cell in cells)
    }
    for title in spare:
        if sum(max(map(cell_len, [name, *cells])) + 2 for name, cells in columns.items()) - 2 > console.width:
            columns.pop(title, None)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for title in columns:
        grid.add_column(
            Text(title), justify="right" if title in numeric else "left", no_wrap=title in numeric, overflow="fold"
        )
    for row in zip(*columns.values(), strict=True):
        grid.add_row(*(Text(inert(cell), STYLES.get(cell, "")) for cell in row))
    for line in console.render_lines(grid, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


def indented(console: Console, text: str, style: str = "") -> None:
    for line in text.splitlines():
        console.print(f"  {line}", style=style)
