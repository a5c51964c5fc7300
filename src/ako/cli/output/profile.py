"""Prints a profile."""

from pathlib import Path

from rich.console import Console

from ako.cli.output.tables import indented, table
from ako.common import files
from ako.common.records.cases import label
from ako.common.records.profile import Launch, Profile
from ako.reporting import formatting

_LAUNCHES_SHOWN = 8


def _advice(console: Console, side: str, launch: Launch) -> None:
    if launch.bottleneck:
        console.print(f"The bottleneck of {side} is {launch.bottleneck}: {launch.because}.")
    indented(console, "\n".join(f"Try: {advice}" for advice in launch.advice))
    if launch.lines:
        table(console, formatting.LINE_HEADER, formatting.line_rows(launch), spare=("source",))


def _shown_launches(launches: list[Launch]) -> list[int]:
    """Choose from a side's launches: the longest, then its Triton kernels, then the others by their time."""
    main = formatting.main_launch(launches)
    ranks = [(one is not main, one.code is None, -(one.duration_us or 0)) for one in launches]
    return sorted(sorted(range(len(launches)), key=ranks.__getitem__)[:_LAUNCHES_SHOWN])


def show(console: Console, profile: Profile) -> None:
    titled = {
        side + (f" {index + 1}" if len(launches) > 1 else ""): launches[index]
        for side, launches in profile.sides.items()
        if launches
        for index in (range(len(launches)) if side == "report" else _shown_launches(launches))
    }
    titles, across = list(titled), max(2, min(4, (console.width - 20) // 28))
    if profile.case:
        console.print(label(profile.case), style="bold")
    for start in range(0, len(titles), across):
        part = titles[start : start + across]
        table(console, ("", *part), formatting.profile_rows([titled[title] for title in part]))
    if hidden := sum(map(len, profile.sides.values())) - len(titled):
        console.print(f"and {hidden} more, which --json lists", style="dim")
    for side, launches in profile.sides.items():
        if launches and side != "report":
            launches = [formatting.main_launch(launches)]
        for launch in launches:
            title = next(title for title, found in titled.items() if found is launch)
            named = "the launch" if title == "report" else title.replace("report", "launch")
            _advice(console, named if side == "report" else f"the {side}", launch)
    if profile.floor:
        console.print(formatting.floor(profile.floor))
    for note in profile.notes:
        console.print(note, style="yellow")
    if profile.reports:
        console.print("ncu's durations are not benchmark times. Its reports:", style="dim")
        indented(console, "\n".join(files.shown(Path(path)) for path in profile.reports.values()), "dim")
