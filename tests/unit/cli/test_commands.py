import re
import shlex

import typer
from world import ROOT

from ako.cli.main import app
from ako.cli.output.screen import wrapped

COMMANDS = typer.main.get_command(app).commands


def test_a_command_is_never_broken_over_lines():
    command = "git -C 'some folder' remote add upstream " + "long/" * 20
    assert wrapped(f"The remote is missing. Add it: {command}", 30) == f"The remote is missing. Add it:\n  {command}"


def test_a_flag_means_one_thing_and_every_help_has_an_example():
    kinds = {}
    for name, command in COMMANDS.items():
        assert f"Example: ako {name}" in command.help
        for parameter in (parameter for parameter in command.params if parameter.param_type_name == "option"):
            kinds.setdefault(parameter.opts[0], set()).add(parameter.metavar and parameter.metavar.partition(":")[0])
        assert any("--json" in parameter.opts for parameter in command.params), name
    assert all(len(found) == 1 for found in kinds.values()), kinds


def documented():
    """Every ako command in the docs, the guides for agents, the examples and the commands' own help."""
    paths = [
        ROOT / "README.md",
        *ROOT.glob("docs/*/*.md"),
        *ROOT.glob("templates/scaffold/*"),
        *ROOT.glob("examples/*/*.sh"),
    ]
    texts = [path.read_text() for path in [*paths, ROOT / "templates/report/report.md.j2"]]
    spans = [span for text in texts for span in re.findall(r"`(ako [^`]+)`", text)]
    code = [block for text in texts for block in re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)]
    code += [text for text in texts if text.startswith("#!")]
    lines = [line for block in code for line in re.findall(r"^(ako [^{\n]+)", block, re.M)]
    return sorted({*spans, *lines, *(command.help.partition("Example: ")[2] for command in COMMANDS.values())})


def test_every_documented_command_exists():
    seen = set()
    for line in documented():
        _, name, *words = shlex.split(re.sub(r"[][]| (>|--) .*", "", line), comments=True)
        command = COMMANDS.get(name) or (name.startswith("--") and typer.main.get_command(app))
        assert command, line
        flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert {word for word in (name, *words) if word.startswith("-")} <= flags, line
        seen.add(name)
    assert seen >= COMMANDS.keys()


def test_every_flag_is_in_the_manual():
    manual = (ROOT / "docs/reference/commands.md").read_text()
    for name, command in COMMANDS.items():
        for parameter in command.params:
            assert parameter.param_type_name != "option" or any(flag in manual for flag in parameter.opts), name
