"""An installed ako carries its templates, and runs the demo outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from world import ROOT, git, repository

pytest.importorskip("hatchling")


def pip(*words):
    subprocess.run(
        [sys.executable, "-m", "pip", *map(str, words), "-q", "--no-deps", "--no-index", "--no-build-isolation"],
        check=True,
    )


def installed(tmp_path, way):
    """Install a copy of the sources, and return the environment that runs it."""
    source = tmp_path / "source"
    repository(
        source, {name: (ROOT / name).read_text() for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore")}
    )
    for name in ("src", "templates"):
        shutil.copytree(ROOT / name, source / name)
    git(source, "add", "--all")
    git(source, "commit", "-m", "sources")
    if way == "wheel":
        pip("wheel", source, "--wheel-dir", tmp_path)
    pip("install", "--target", "site", next(tmp_path.glob("*.whl")) if way == "wheel" else f"git+file://{source}")
    shutil.rmtree(source)

    others = [path for path in os.environ["PYTHONPATH"].split(os.pathsep) if path != str(ROOT / "src")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *others]), "CI": "true"}
    place = subprocess.check_output(
        [sys.executable, "-c", "import ako.system.resources; print(ako.system.resources.ROOT)"], env=env, text=True
    )
    assert place.startswith(str(tmp_path / "site"))
    return env


def test_a_copy_installed_from_git_has_its_templates(tmp_path):
    env = installed(tmp_path, "git")
    subprocess.run([tmp_path / "site/bin/ako", "init", "t", "--template", "rmsnorm"], env=env, check=True)
    assert (tmp_path / "t/AGENTS.md").is_file()


def test_the_demo_runs_from_an_installed_wheel(tmp_path):
    env = installed(tmp_path, "wheel")
    done = subprocess.run(
        [tmp_path / "site/bin/ako", "demo", "--fusion", "--json"], env=env, capture_output=True, text=True
    )
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["verdict"] == "untimed", done.stdout
    assert result["stages"] == ["preflight", "bench", "profile", "port", "validate", "report"]
    assert [gate["status"] for gate in result["gates"]] == ["passed", "passed", "skipped", "passed", "skipped"]
    assert len(git("ako-demo/host", "diff", "--name-only", "main").split()) == 2
    assert "µs" not in (tmp_path / "ako-demo/task/REPORT.md").read_text()
