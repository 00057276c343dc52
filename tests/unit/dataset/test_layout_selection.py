import pytest

from pipeline.base.errors import UserError
from pipeline.dataset.ingest.audit import audit_sources
from pipeline.dataset.ingest.catalog import check_sources
from pipeline.dataset.ingest.label_options import LabelOptions
from pipeline.dataset.ingest.labels import LabeledImage
from pipeline.dataset.ingest.source_selection import select_sources
from pipeline.records.label_summary import describe_labels
from tests.support.archives import write_tar, write_zip
from tests.support.factories import encode_image, make_random_image, write_files

CROP_PATHS = ["Okra/mold/1.jpg", "Okra/rot/1.jpg", "Yam/mold/1.jpg"]
CROP_FILES = {path: encode_image(make_random_image(seed)) for seed, path in enumerate(CROP_PATHS)}


@pytest.mark.parametrize(
    ("write_source", "name"), [(write_files, "a"), (write_zip, "a.zip"), (write_tar, "a.tgz")]
)
def test_selection_requires_class_depth_for_ambiguous_layout(tmp_path, write_source, name):
    source = str(write_source(tmp_path / name, CROP_FILES))
    with pytest.raises(UserError) as error:
        select_sources(source, tmp_path / "project", set())
    assert str(error.value).splitlines()[1:3] == [
        "  --class-depth 1 gives 2 classes: Okra, Yam",
        "  --class-depth 2 gives 3 classes: Okra___mold, Okra___rot, Yam___mold",
    ]
    selection = select_sources(source, tmp_path / "project", set(), LabelOptions(class_depth=2))
    assert selection.description[:2] == ["Found 3 labeled photos in 3 classes:", "  1  Okra___mold"]
    assert not selection.strict_layout


def test_project_without_class_depth_uses_top_level(tmp_path):
    sources = {"photos": str(write_files(tmp_path / "images", CROP_FILES))}
    check_sources(sources)
    selection = select_sources(sources["photos"], tmp_path / "project", set(), is_current=True)
    assert selection.description[1:3] == ["  2  Okra", "  1  Yam"]
    audit = audit_sources(sources, 32, tmp_path / "images.npy")
    assert [image.label for image in audit.images] == ["Okra", "Okra", "Yam"]
    assert "data.class_depth" in audit.notes[0]


def test_url_defers_ambiguity_check_to_audit(tmp_path):
    url = f"https://leaves.invalid/a.zip#sha256={'0' * 64}"  # Selection does not request it.
    assert select_sources(url, tmp_path, set()).strict_layout
    arguments = ({"photos": str(write_zip(tmp_path / "a.zip", CROP_FILES))}, 32, tmp_path / "a.npy")
    with pytest.raises(UserError, match="--class-depth 2 gives 3 classes"):
        audit_sources(*arguments, strict_layout=True)
    audit = audit_sources(*arguments, LabelOptions(class_depth=2), strict_layout=True)
    assert audit.images[0].label == "Okra___mold"


def test_table_beside_its_images_is_selected(tmp_path):
    directory = write_files(tmp_path / "survey", ["1.jpg", "2.jpg"])
    (table := directory / "labels.csv").write_text("path,label\n1.jpg,mold\n2.jpg,rot\n")
    selection = select_sources(str(table), tmp_path, set())
    assert selection.sources == {"photos": "survey", "labels": "survey/labels.csv"}
    assert selection.description[1:3] == ["  1  mold", "  1  rot"]


def test_name_map_of_table_is_added_to_sources(tmp_path):
    files = {
        "train.csv": b"path,label\n1.jpg,0\n2.jpg,1\n",
        "label_map.json": b'{"0": "mold", "1": "rot"}',
    }
    write_files(write_files(tmp_path / "survey", files) / "images", ["1.jpg", "2.jpg"])
    selection = select_sources(str(tmp_path / "survey/train.csv"), tmp_path, set())
    assert selection.sources["linked-1"] == "survey/label_map.json"


def test_describe_labels_lists_classes_splits_and_notes():
    images = [LabeledImage("", "rot", split="train")] * 1200
    images += [LabeledImage("", "mold", split="test"), LabeledImage("", "mold")]
    assert describe_labels(images, ["A note."]) == [
        "Found 1,202 labeled photos in 2 classes:",
        "      2  mold",
        "  1,200  rot",
        "Predefined splits: train 1,200, test 1, unassigned 1.",
        "A note.",
    ]
