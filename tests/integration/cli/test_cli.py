import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import pytest
from world import AKO, ako, plain_task

from ako import __version__


def test_version_and_completion():
    assert ako("--version").out == f"ako {__version__}\n"
    assert "preflight" in ako(_AKO_COMPLETE="complete_bash", COMP_WORDS="ako pre", COMP_CWORD="1").out


@pytest.mark.parametrize("words", [["--help"], ["preflight", "task", "--check"], ["bench", "task"]])
def test_the_cli_never_imports_torch(host, words):
    imported = re.findall(r"\| +([\w.]+)$", ako(*words, PYTHONPROFILEIMPORTTIME="1").err, re.M)
    assert "typer" in imported and not {"torch", "triton", "numpy"} & set(imported)


@pytest.mark.parametrize("words", ["bench --nope", "bench nowhere", "restore", "bench --timeout soon", "demo /"])
def test_json_is_one_object_on_failure_too(words):
    result = ako(*words.split(), "--json", status=2).json
    assert (result["schema"], result["command"], result["ok"]) == (1, words.split()[0], False)
    assert result["error"]["message"] and result["error"]["hint"]


def test_a_terminal_gets_progress_and_text_stays_text():
    task = plain_task("t", solution="import time\ntime.sleep(1.5)\nraise ValueError('x[i] [/tmp/x] [bold]')\n")
    ours, theirs = pty.openpty()
    subprocess.run([*AKO, "bench", task], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    shown = os.read(ours, 1 << 16).decode(errors="replace")
    assert "Importing the solution" in shown and "x[i] [/tmp/x] [bold]" in shown


def on_a_terminal(*words, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    shown, streams = b"", dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*AKO, *map(str, words)], env=os.environ | {"TERM": "xterm", **env}, **streams):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 1 << 16):
                shown += data
    return shown.decode()


def test_lines_fit_80_columns_and_colour_can_be_turned_off():
    task, colour = plain_task("t"), r"\x1b\[(\d+;)*[349]\d(;\d+)*m"
    hypothesis = "a hypothesis that goes \x1b[31mon and on " * 4
    assert re.search(colour, on_a_terminal("bench", task, "-m", hypothesis))
    for words in (["bench", task], ["log", task], ["preflight", task], ["validate", task], ["templates"], ["init"]):
        shown = on_a_terminal(*words, NO_COLOR="1")
        assert shown and not re.search(colour, shown)
        assert max(map(len, re.split(r"[\r\n]", re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", shown)))) <= 80, shown
    assert "\x1b" not in (piped := ako("log", task).out) and "goes on and on" in piped and len(piped.splitlines()) == 3
    assert max(map(len, ako("templates", COLUMNS="60").out.splitlines())) <= 60
