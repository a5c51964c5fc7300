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


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(tmp_path, way):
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
    fusion = ["--fusion"] if way == "git" else []
    done = subprocess.run(
        [tmp_path / "site/bin/ako", "demo", *fusion, "--json"], env=env, capture_output=True, text=True
    )
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["verdict"] == "untimed", done.stdout
    assert result["stages"] == ["preflight", "bench", "profile", "port", "validate", "report"]
    assert [gate["status"] for gate in result["gates"]] == ["passed", "passed", "skipped", "passed", "skipped"]
    assert len(git("ako-demo/host", "diff", "--name-only", "main").split()) == 1 + len(fusion)
    assert "µs" not in (tmp_path / "ako-demo/task/REPORT.md").read_text()
