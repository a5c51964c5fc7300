"""What users have stored must open in every later release. Never change stored/1: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from world import ROOT, ako, clone, configure, git, plain_task, repository

from ako.common import files
from ako.common.records.bench import Bench
from ako.common.records.codec import to_data
from ako.common.records.profile import Profile
from ako.common.records.stages import Port, Validation
from ako.common.records.tuning import Tuning
from ako.task import load
from ako.task.history import History

STORED = ROOT / "tests/stored"
KINDS = {"bench": Bench, "profile": Profile, "tune": Tuning, "port": Port, "validate": Validation}


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir() if path.is_dir()))
def task(request):
    shutil.copytree(STORED / request.param / "task", "task")
    Path("task/dot-ako").rename("task/.ako")
    Path("task/.ako/dot-gitignore").rename("task/.ako/.gitignore")
    host = {name: data.decode() for name, data in files.read_tree(STORED / request.param / "host").items()}
    clone(canonical := repository(Path("canonical").resolve(), host), "host", upstream=canonical)
    return Path("task").resolve()


def holds(new, old):
    """Later releases may add keys."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_every_stored_record_opens_whole(task):
    history, lines = History(task), (task / ".ako/index.jsonl").read_text().splitlines()
    assert holds(to_data(history.entries()), list(map(json.loads, lines)))
    assert {entry.kind for entry in history.entries()} == {*KINDS, "edit", "round"}
    for entry in history.entries():
        assert history.tree(entry.solution)
        if kind := KINDS.get(entry.kind):
            stored = json.loads((task / f".ako/runs/{entry.run}.json").read_text())
            assert holds(to_data(history.record(entry.run, kind)), stored), entry
    assert history.loop().iterations == [4]


def test_work_goes_on_in_a_stored_task(task):
    log = ako("log", task, "--json").json
    assert [entry["verdict"] for entry in log["iterations"]] == ["faster", "wrong", "faster", "unchanged"]
    ako("restore", 2, task)
    assert ako("bench", task, "--replay", log["iterations"][1]["run"], status=1).out.count("wrong")
    ako("restore", "best", task)
    assert ako("bench", task, "-m", "again", "--json").json["iteration"] == 5
    assert ako("port", task, "--json").json["changed"] is False and git("host", "status", "--porcelain") == ""


def test_a_newer_task_file_is_refused_by_its_format_before_its_keys():
    configure(plain_task("t"), future=True, format=2)
    assert "`format` is 2, and this ako reads format 1" in ako("log", "t", status=2).err


def test_a_new_task_has_its_format_and_the_schema_that_editors_read():
    ako("init", "t", "--template", "rmsnorm")
    text = Path("t/ako.yaml").read_text()
    place = text.partition("# yaml-language-server: $schema=")[2].splitlines()[0]
    assert yaml.safe_load(text)["format"] == 1 and Path("t/.ako/format").read_text() == "1\n"
    assert json.loads(Path("t", place).read_text()) == ako("schema").json == ako("schema", "--json").json["json_schema"]


def test_the_schema_agrees_with_every_task_and_the_manual():
    jsonschema, schema = pytest.importorskip("jsonschema"), ako("schema").json
    jsonschema.Draft7Validator.check_schema(schema)
    paths = [
        path for top in ("templates", "benchmarks", "examples", "tests") for path in (ROOT / top).rglob("ako.yaml")
    ]
    for path in paths:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    good = yaml.safe_load((plain_task("t") / "ako.yaml").read_text())
    for bad in ({"mutate": ["x"]}, {"grad": "no way"}, {"validate": {"model": {}}}, {"tolerance": {"rtol": "tight"}}):
        assert not jsonschema.Draft7Validator(schema).is_valid(good | bad)
    manual = "".join(path.read_text() for path in ROOT.glob("docs/*/*.md"))
    pending = [schema]
    for section in pending:
        for key, inner in section.get("properties", {}).items():
            assert "description" in inner or key.startswith("num_"), key
            assert any(f"{key}{end}" in manual for end in "`:"), key
            pending.append(inner)
    assert len(paths) > 15 and load(Path("t")).name == "double"
