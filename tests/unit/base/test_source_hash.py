"""The hash of a module and its imports, on a package in a temporary directory."""

import pytest

from pipeline.base import source_hash
from pipeline.base.errors import UserError
from tests.support.factories import write_files


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(source_hash, "PACKAGE_DIRECTORY", tmp_path / "pipeline")
    return write_files(tmp_path, {"dvc.yaml": b""}) / "pipeline"


def hash_in_new_process(package, files):
    """Write `files`, and hash models/family.py without the per-process cache."""
    write_files(package, {name: text.encode() for name, text in files.items()})
    source_hash._parse_module.cache_clear()
    return source_hash.hash_source_code(package / "models" / "family.py")


@pytest.mark.parametrize(
    ("statement", "helper"),
    [
        ("from .helper import WIDTH", "models/helper.py"),
        ("from .helper import *", "models/helper.py"),
        ("from . import helper as blocks", "models/helper.py"),
        ("from ..helper import WIDTH", "helper.py"),
        ("from .blocks.helper import WIDTH", "models/blocks/helper.py"),
        ("from .blocks.helper import WIDTH", "models/blocks/__init__.py"),
        ("from pipeline.models.helper import WIDTH", "models/helper.py"),
        ("import os, pipeline.models.helper", "models/helper.py"),
        ("def build():\n    from .helper import WIDTH", "models/helper.py"),
        ("from .cycle import WIDTH", "models/helper.py"),
    ],
)
def test_edit_to_imported_module_changes_hash(package, statement, helper):
    files = {"models/family.py": statement, "models/cycle.py": "from . import family, helper"}
    before = hash_in_new_process(package, files | {helper: "WIDTH = 8"})
    assert hash_in_new_process(package, {"models/unrelated.py": "WIDTH = 4"}) == before
    assert hash_in_new_process(package, {helper: "WIDTH = 16"}) != before


def test_comments_docstrings_and_formatting_do_not_change_hash(package):
    plain = "class Network:\n    def build(self):\n        return ['a', 1]\n"
    annotated = (
        '"""Module."""\r\n# Comment.\r\nclass Network:\r\n  """Class."""\r\n'
        '  def build(self):\r\n    """Method."""\r\n    return [\r\n"a", 1,]  # Comment.\r\n'
    )
    expected = hash_in_new_process(package, {"models/family.py": plain})
    assert hash_in_new_process(package, {"models/family.py": annotated}) == expected
    assert (
        hash_in_new_process(package, {"models/family.py": plain.replace("'a'", "'b'")}) != expected
    )


def test_edit_on_disk_does_not_change_hash_within_process(package):
    files = {"models/family.py": "from . import helper", "models/helper.py": "WIDTH = 8"}
    expected = hash_in_new_process(package, files)
    write_files(package, dict.fromkeys(files, b"WIDTH = 16"))
    assert source_hash.hash_source_code(package / "models" / "family.py") == expected


def test_import_from_project_root_is_rejected(package):
    write_files(package.parent, {"my_layers.py": b""})
    with pytest.raises(UserError, match="imports my_layers, which is outside pipeline/"):
        hash_in_new_process(package, {"models/family.py": "from my_layers import Block"})
