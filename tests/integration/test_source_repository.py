"""A source directory that is itself a DVC and git repository."""

import pytest

from tests.support.factories import edit_params, make_leaf_files, write_files
from tests.support.processes import parse_executed_stages, run_command, run_dvc, run_leafproof

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("location", ["leaves", "project/data/leaves"])
def test_new_class_in_source_repository_reaches_the_split(tmp_path, location):
    run_leafproof(tmp_path, "init", project := tmp_path / "project")
    source = write_files(tmp_path / location, make_leaf_files({"a": "rust", "b": "healthy"}))
    run_command(source, "git", "init")
    run_dvc(source, "init")
    edit_params(project, {"sources.photos": str(source)})
    assert "`repositories`" in run_dvc(project, "repro", "split", ok=False).stderr

    run_leafproof(project, "init", ".", "--data", source)
    assert "2 classes" in run_dvc(project, "repro", "split").stdout
    assert parse_executed_stages(run_dvc(project, "repro", "split")) == set()
    files = make_leaf_files({"a": "rust", "b": "healthy", "c": "early blight"})
    write_files(source, files)
    assert "3 classes" in run_leafproof(project, "run", "split").stdout
