"""Matching a leaf map to files whose class or series has another name in the map."""

import json

import pytest

from pipeline.base.errors import UserError
from pipeline.dataset.ingest.labels import LabeledImage
from pipeline.dataset.ingest.leaf_map import apply_leaf_map
from pipeline.dataset.ingest.sources import list_source_files


@pytest.fixture
def look_up_leaves(tmp_path):
    """Return a function that maps `CLASS/NAME` paths to their leaf IDs in `entries`."""

    def look_up_leaves(entries, paths):
        (tmp_path / "leaf-map.json").write_text(json.dumps(entries))
        [leaf_map] = list_source_files(tmp_path)
        images = [LabeledImage(f"{path}.JPG", path.partition("/")[0]) for path in paths]
        return [image.leaf for image in apply_leaf_map(images, leaf_map)]

    return look_up_leaves


@pytest.mark.parametrize(
    "series", ["Pear___spot/0a___AB_CD", "Pear_rot/AB_CD", "pear spot/AB_X_CD", "Rot/AB_X_CD"]
)
def test_renamed_class_or_series_is_matched(look_up_leaves, series):
    entries = {f"ab_cd {frame:04}": [f"Pear___spot:::{frame // 2}"] for frame in range(6)}
    entries["ab_cd 0001"].insert(0, "Plum:::9")
    leaves = look_up_leaves(entries, [f"{series} {frame:04}" for frame in range(6)])
    assert leaves == [f"Pear___spot:::{frame // 2}" for frame in range(6)]


def test_unlisted_class_does_not_get_leaves_of_another_class(look_up_leaves):
    entries = {"hl 1": ["Pear:::1"], "hl 2": ["Pear:::1"], "hl 3": ["Plum:::1"]}
    paths = ["Pear/HL 1", "Corn/HL 1", "Corn/HL 2", "Rice/HL 3", "Rice/HL 4", "Oat/XY 3"]
    assert look_up_leaves(entries, paths) == ["Pear:::1", *[None] * 5]


def test_copy_gets_own_entry_or_entry_of_original(look_up_leaves):
    entries = {"hl 1": ["Pear:::1"], "hl 1 copy": ["Pear:::2"]}
    paths = ["Pear/HL 1", "Pear/HL 1 copy", "Pear/HL 1 copy 2"]
    assert look_up_leaves(entries, paths) == ["Pear:::1", "Pear:::2", "Pear:::1"]


@pytest.mark.parametrize("entries", [[], {"hl 1": 1}, {"hl 1": [1]}])
def test_invalid_leaf_map_is_rejected(look_up_leaves, entries):
    with pytest.raises(UserError, match="is not a valid PlantVillage leaf map"):
        look_up_leaves(entries, ["Pear/HL 1"])
