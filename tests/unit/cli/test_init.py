"""`leafproof init`."""

import itertools
import os
import sys
from pathlib import Path

import pytest

from pipeline.base.errors import UserError
from pipeline.base.params import read_params
from pipeline.base.settings import read_yaml
from pipeline.cli.init import PRESETS, init_project
from pipeline.dataset.ingest.source_cards import read_source_card
from tests.support.factories import REPOSITORY, edit_params, read_preset, write_files
from tests.support.processes import run_command, run_leafproof, snapshot_directory


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "my leaves (2024)", ["a/1.jpg", "b/1.jpg"])


@pytest.fixture
def project(tmp_path):
    init_project(tmp_path / "project", None, None)
    return tmp_path / "project"


def read_project_params(project):
    return read_params(project / "params.yaml")


def test_new_project_has_demo_preset_and_own_code(project):
    assert (project / "params.yaml").read_bytes() == PRESETS["demo"].read_bytes()
    for name in (
        "dvc.yaml",
        "requirements.txt",
        ".dvc/config",
        "pipeline/report/templates/index.html",
    ):
        assert (project / name).read_bytes() == (REPOSITORY / name).read_bytes()
    assert run_command(project, "git", "rev-parse", "--show-cdup").stdout.strip() == ""


def test_data_switches_demo_to_quick_and_preserves_comments(project, source):
    init_project(project, str(source), None)
    expected = (
        PRESETS["quick"].read_text("utf-8").replace("data/sources/sample.yaml", source.as_posix())
    )
    assert (project / "params.yaml").read_text("utf-8") == expected


def test_edited_settings_are_preserved_unless_preset_is_given(project, source):
    edit_params(project, {"models.sprout.epochs": 77})
    init_project(project, str(source), None)
    assert read_project_params(project)["models"]["sprout"]["epochs"] == 77
    init_project(project, None, "quick")
    assert read_project_params(project) == read_preset("quick") | {
        "sources": {"photos": source.as_posix()}
    }
    assert "77" in (project / "params.yaml.bak").read_text("utf-8")


def test_label_table_sets_both_sources_and_directory_removes_table(project, source, tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text(f"path,label\n{source.name}/a/1.jpg,x\n{source.name}/b/1.jpg,y\n")
    init_project(project, str(table), None)
    assert read_project_params(project)["sources"] == {
        "photos": source.as_posix(),
        "labels": table.as_posix(),
    }
    init_project(project, str(source), None)
    assert read_project_params(project)["sources"] == {"photos": source.as_posix()}


def test_source_inner_source_project_is_relative_and_links_are_dependencies(project, source):
    inner_source = write_files(project / "data" / "mine", ["c/1.jpg"])
    (inner_source / "a").symlink_to(source / "a")
    init_project(project, str(inner_source), None)
    assert read_project_params(project)["sources"] == {
        "photos": "data/mine",
        "linked-1": (source / "a").as_posix(),
    }


def test_dataset_name_and_url_become_source_cards(project):
    init_project(project, "beans", None)
    assert (
        read_source_card(project / read_project_params(project)["sources"]["photos"]).name
        == "iBean"
    )
    init_project(project, f"http://127.0.0.1/leaves.tar.gz#sha256={'1' * 64}", None)
    [remote] = read_source_card(
        project / read_project_params(project)["sources"]["photos"]
    ).archives
    assert (remote.url, remote.sha256) == ("http://127.0.0.1/leaves.tar.gz", "1" * 64)


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ("no/such/directory", None, "does not exist"),
        ("plantvilage", None, "Did you mean plantvillage"),
        ("http://127.0.0.1/a.zip", None, "checksum"),
        ("..", None, "project's own files"),
        ("data/sources", None, "no photos"),
        ("dvc.yaml", None, "dvc.yaml"),
        (None, "quik", "Did you mean quick"),
    ],
)
def test_invalid_input_changes_nothing(project, monkeypatch, data, name, message):
    monkeypatch.chdir(project)
    before = snapshot_directory(project)
    with pytest.raises(UserError, match=message):
        init_project(project, data, name)
    assert snapshot_directory(project) == before


def test_existing_files_are_not_overwritten(tmp_path):
    (tmp_path / "params.yaml").write_text("mine: 1")
    with pytest.raises(UserError, match="already exists"):
        init_project(tmp_path, None, None)
    assert os.listdir(tmp_path) == ["params.yaml"]


def test_version_matches_changelog(tmp_path):
    latest = (REPOSITORY / "CHANGELOG.md").read_text("utf-8").split("\n## ")[1].split()[0]
    assert run_leafproof(tmp_path, "--version").stdout == f"leafproof {latest}\n"


def test_telemetry_is_disabled_unless_user_set_it(project):
    names = "HF_HUB_DISABLE_TELEMETRY MLFLOW_DISABLE_TELEMETRY ORT_DISABLE_TELEMETRY"
    script = (
        f"import os; names = {names.split()}; [os.environ.pop(name, 0) for name in names];"
        "import pipeline.inference, pipeline.models, pipeline.tracking, pipeline.training;"
        "os.environ.pop('DVC_NO_ANALYTICS'); import pipeline.cli;"
        "print(*map(os.getenv, ['DVC_NO_ANALYTICS', *names, 'NO_ALBUMENTATIONS_UPDATE']))"
    )
    result = run_command(project, sys.executable, "-c", script, NO_ALBUMENTATIONS_UPDATE="0")
    assert result.stdout.split() == ["1", "1", "true", "1", "0"]
    for option in ("core.analytics", "core.check_update"):
        assert (
            run_command(project, sys.executable, "-m", "dvc", "config", option).stdout.strip()
            == "false"
        )


@pytest.mark.slow
def test_documented_custom_family_passes_check_and_plan(tmp_path):
    init_project(tmp_path, None, None)
    manual = (REPOSITORY / "docs" / "models.md").read_text("utf-8")
    code = manual.split("```python\n")[1].split("```")[0]
    (tmp_path / "pipeline" / "models" / "tiny.py").write_text(code, "utf-8")
    entry = {"family": "tiny", "augment": "sprout", "width": 8}
    edit_params(tmp_path, {"models.mine": entry, "prune.mine": {"macs": 0.9}})
    stages = "from pipeline.stages import check, plan; check.main(); plan.main()"
    run_command(tmp_path, sys.executable, "-c", stages)
    assert '"width":8' in (tmp_path / "data" / "plans" / "mine.json").read_text("utf-8")


@pytest.mark.parametrize(
    "name",
    [
        *("data/augment/mine.jpg", "data/download/leaves.zip", "data/plans/trial.pdf"),
        *("data/split.csv", "data/photos.npy", "data/transfer/notes.txt", "dvc.lock"),
        *("models/mine.pt", "reports/draft.docx", "pipeline/mine.py", ".gitignore"),
    ],
)
def test_user_file_at_reserved_path_is_rejected_before_any_write(tmp_path, name):
    write_files(tmp_path, ["data/raw/a/1.jpg", "data/raw/b/1.jpg", name])
    before = snapshot_directory(tmp_path)
    with pytest.raises(UserError, match="already exists"):
        init_project(tmp_path, str(tmp_path / "data" / "raw"), None)
    assert snapshot_directory(tmp_path) == before


def test_source_inside_output_path_is_rejected(project):
    source = write_files(project / "data" / "augment", ["a/1.jpg", "b/1.jpg"])
    with pytest.raises(UserError, match="outside the pipeline's output path data/augment"):
        init_project(project, str(source), None)


@pytest.mark.parametrize("completed_writes", [0, 40, -2, -1])
def test_interrupted_init_can_be_repeated(tmp_path, project, monkeypatch, completed_writes):
    expected = read_project_files(project)
    counter, replace = itertools.count(), Path.replace

    def replace_or_die(path, target):
        if next(counter) == completed_writes % len(expected):
            monkeypatch.setattr(Path, "unlink", lambda *args, **kwargs: None)  # As after SIGKILL.
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_or_die)
    with pytest.raises(KeyboardInterrupt):
        init_project(tmp_path / "second", None, None)
    monkeypatch.undo()
    init_project(tmp_path / "second", None, None)
    assert read_project_files(tmp_path / "second") == expected
    assert run_command(tmp_path / "second", "git", "rev-parse", "--show-cdup").stdout.strip() == ""


def read_project_files(project):
    files = (path for path in project.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(project): path.read_bytes() for path in files}


@pytest.fixture
def nested_source(tmp_path):
    classes = ["Potato/healthy", "Potato/scab", "Tomato/healthy", "Tomato/rust"]
    return write_files(tmp_path / "crops", [f"{name}/{n}.jpg" for name in classes for n in (1, 2)])


def test_class_depth_is_required_stored_and_dropped_with_its_source(project, nested_source, source):
    with pytest.raises(UserError, match="--class-depth"):
        init_project(project, str(nested_source), None)
    output = run_leafproof(project, "init", ".", "--data", nested_source, "--class-depth", 2).stdout
    assert "Tomato___rust" in output
    for data, preset in ((str(nested_source), None), (None, "compare")):
        init_project(project, data, preset)
        assert read_project_params(project)["data"] == {"class_depth": 2, "size": 256}
    init_project(project, None, None, class_depth=1)
    assert read_project_params(project)["data"]["class_depth"] == 1
    init_project(project, str(source), None)
    assert read_project_params(project)["data"] == {"size": 256}
    assert not (project / "params.yaml.bak").exists()


def test_existing_project_keeps_its_reading_of_ambiguous_layout(project, nested_source):
    edit_params(project, {"sources.photos": nested_source.as_posix()})
    before = snapshot_directory(project)
    description = " ".join(init_project(project, str(nested_source), None))
    assert "Tomato" in description and "Tomato___rust" not in description
    assert snapshot_directory(project) == before


@pytest.mark.parametrize("marker", [".dvcignore", ".dvc/config", ".git/HEAD", "a/.dvcignore"])
def test_source_that_is_repository_is_not_dvc_dependency(project, source, tmp_path, marker):
    write_files(source, {marker: b""})
    init_project(project, str(source), None)
    params = read_yaml(project / "params.yaml")
    assert (params["sources"], params["repositories"]) == ({}, {"photos": source.as_posix()})
    plain_source = write_files(tmp_path / "plain", ["a/1.jpg", "b/1.jpg"])
    init_project(project, str(plain_source), None)
    sources = {"photos": plain_source.as_posix()}
    assert read_yaml(project / "params.yaml") == read_preset("quick") | {"sources": sources}
