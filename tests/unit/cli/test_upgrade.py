"""`leafproof upgrade`, without running the project."""

import re

import pytest

from pipeline.cli.init import init_project
from pipeline.cli.moved_modules import MOVED_MODULES
from pipeline.cli.template import MANIFEST, Manifest, compute_checksum, read_template
from pipeline.cli.upgrade import upgrade_project
from tests.support.factories import REPOSITORY, extract_released_project, write_files


@pytest.fixture
def released_project(tmp_path):
    return extract_released_project(tmp_path / "project")


def test_upgrade_preserves_edits_settings_and_results(tmp_path):
    init_project(project := tmp_path / "project", None, None)
    manifest = Manifest.load(project / MANIFEST)  # Altered to describe an older version.
    for name in ("dvc.yaml", "pipeline/pruning.py", "pipeline/old.py", "pipeline/old_edited.py"):
        (project / name).write_bytes(b"old")
        manifest.files[name] = compute_checksum(b"old")
    del manifest.files["pipeline/cli/ui.py"]
    (project / "pipeline/cli/ui.py").unlink()
    manifest.save(project / MANIFEST)
    user_files = [
        *("pipeline/pruning.py", "pipeline/old_edited.py", "pipeline/models/mine.py"),
        *(".gitignore", "params.yaml", "models/net/model.onnx"),
    ]
    write_files(project, dict.fromkeys(user_files, b"mine"))

    assert upgrade_project(project) == [
        "Updated files: 3.",
        "You edited pipeline/old_edited.py, so it is kept, although leafproof no longer uses it.",
        "You edited pipeline/pruning.py, so it is kept. Merge pipeline/pruning.py.new into it.",
    ]
    for name in user_files:
        assert (project / name).read_bytes() == b"mine"
    for name in ("dvc.yaml", "pipeline/cli/ui.py", "pipeline/pruning.py.new"):
        expected = (REPOSITORY / name.removesuffix(".new")).read_bytes()
        assert (project / name).read_bytes() == expected
    assert not (project / "pipeline/old.py").exists()
    assert upgrade_project(project) == ["The project is up to date."]


def test_every_edit_to_released_project_is_preserved_and_located(released_project):
    project, template = released_project, read_template()
    old_checksums = Manifest.load(project / MANIFEST).files
    names = [name for name in old_checksums if (project / name).stat().st_size]
    for name in names:
        with (project / name).open("a") as file:
            file.write(f"# Edited {name}\n")
    write_files(project, {"pipeline/pruning.py": b"# The user's own module."})
    edited = {name: (project / name).read_bytes() for name in [*names, "pipeline/pruning.py"]}

    messages = "\n".join(upgrade_project(project))
    for name, content in edited.items():
        backup_path = project / "backup-0.1.0" / name
        assert (backup_path if backup_path.exists() else project / name).read_bytes() == content
        if name in old_checksums and name not in template:
            [targets] = re.findall(rf"You edited {name}\..*Apply your edit to (.+)\.", messages)
            assert all((project / target).exists() for target in targets.split(" or "))
            assert not (project / name).exists()
    assert "leafproof now has its own pipeline/pruning.py" in messages
    for name in ("dvc.yaml", "pipeline/pruning.py", "pipeline/training/loop.py"):
        assert (project / name).read_bytes() == template[name]
    assert not (project / "pipeline" / "compression").exists()
    assert upgrade_project(project) == ["The project is up to date."]


def test_moved_modules_table_lists_only_released_modules(released_project):
    assert all((released_project / "pipeline" / name).is_file() for name in MOVED_MODULES)
