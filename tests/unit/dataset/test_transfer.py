from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from pipeline.base.errors import UserError
from pipeline.dataset.grouping.external_overlap import measure_external_overlap
from pipeline.dataset.ingest import transfer
from pipeline.dataset.ingest.transfer import TransferSettings, match_classes
from pipeline.records.audit import AuditedImage, AuditRecord, DatasetOrigin
from tests.support.factories import REPOSITORY, encode_image, make_random_image, write_files

PROJECT_CLASSES = ["Corn___healthy", "Corn___rust", "Grape___rot"]


def make_audit(digests_by_label):
    images = [
        AuditedImage(f"{label}/{digest}", label, digest)
        for label, digests in digests_by_label.items()
        for digest in digests
    ]
    return AuditRecord(origin=DatasetOrigin("test"), images=images, exclusions={})


def build_transfer_set(mapping, project_classes=PROJECT_CLASSES):
    external_audit = make_audit(
        {"Corn rust leaf": ["a", "a", "b", "c"], "corn healthy": ["d"], "Apple": ["e"]}
    )
    is_in_project, groups = np.arange(6) == 3, np.array([0, 0, 1, 2, 3, 4])
    settings = TransferSettings.parse({"photos": "field", "classes": mapping}, "transfer.field")
    return match_classes(
        settings, external_audit, is_in_project, groups, project_classes, "transfer.field"
    )


@pytest.fixture
def load_mapping_file(tmp_path, monkeypatch):
    """Return a function that writes `content` to a mapping file and loads it."""
    monkeypatch.chdir(tmp_path)

    def load_mapping_file(content):
        write_files(tmp_path / "data" / "mappings", {"custom.yaml": content.encode()})
        return TransferSettings(photos="field", classes="custom").load_class_mapping()

    return load_mapping_file


def test_classes_match_by_mapping_or_name_and_duplicates_are_excluded():
    transfer_set = build_transfer_set({"corn RUST leaf": "corn rust"})
    assert transfer_set.class_mapping == {
        "Corn rust leaf": "Corn___rust",
        "corn healthy": "Corn___healthy",
    }
    assert transfer_set.external_only_classes == ["Apple"]
    assert transfer_set.project_only_classes == ["Grape___rot"]
    assert transfer_set.indices == [0, 1, 2, 4]
    assert transfer_set.labels == [1, 1, 1, 0]
    assert transfer_set.groups == [0, 0, 1, 2]
    assert transfer_set.duplicate_count == 1
    assert transfer_set.compute_majority_baseline() == 0.75


def test_mapping_file_may_list_unknown_classes(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    project_classes = ["Corn_(maize)___Common_rust_", "other"]
    transfer_set = build_transfer_set("plantdoc-plantvillage", project_classes)
    assert transfer_set.class_mapping == {"Corn rust leaf": "Corn_(maize)___Common_rust_"}


@pytest.mark.parametrize(
    ("mapping", "project_classes", "message"),
    [
        ({"Corn rust lef": "Corn___rust"}, PROJECT_CLASSES, "Did you mean Corn rust leaf"),
        ({"Corn rust leaf": "Corn___rost"}, PROJECT_CLASSES, "Did you mean Corn___rust"),
        ("plantdoc", PROJECT_CLASSES, "no mapping named plantdoc.*plantdoc-plantvillage"),
        (None, ["a", "b"], "has no class in common"),
    ],
)
def test_invalid_mapping_is_rejected(monkeypatch, mapping, project_classes, message):
    monkeypatch.chdir(REPOSITORY)
    with pytest.raises(UserError, match=message):
        build_transfer_set(mapping, project_classes)


def test_mapping_file_format_may_be_quoted(load_mapping_file):
    assert load_mapping_file('format: "1"\nclasses: {7: rust}') == {"7": "rust"}


def test_mapping_file_of_newer_format_is_rejected(load_mapping_file):
    with pytest.raises(UserError, match=r"format must be at most 1, got 2\. Upgrade leafproof"):
        load_mapping_file("format: 2\nnames: {}")


@pytest.mark.parametrize("format_line", ["", "format: 1\n", "format: 2\n"])
def test_mapping_file_is_accepted_up_to_current_format(load_mapping_file, monkeypatch, format_line):
    monkeypatch.setattr(transfer, "MAPPING_FORMAT", 2)
    assert load_mapping_file(format_line + "classes: {a: rust}") == {"a": "rust"}


def test_settings_accept_label_options():
    assert TransferSettings.parse({"photos": "field", "class_depth": 2}, "field").class_depth == 2


def test_resaved_project_images_are_detected_and_external_duplicates_are_grouped():
    def resave_image(image):
        return Image.open(BytesIO(encode_image(image.resize((150, 150)), quality=85)))

    def stack_images(images):
        return np.stack([image.resize((64, 64)) for image in images])

    images = [make_random_image(seed, 128) for seed in range(12)]
    external_images = [images[0], ImageOps.mirror(images[1]), images[10], images[11]]
    external_images = [*map(resave_image, external_images), ImageOps.flip(images[11])]
    overlap = measure_external_overlap(
        make_audit({"rust": "abcde"}).images,
        stack_images(external_images),
        make_audit({"rust": "0123456789"}).images,
        stack_images(images[:10]),
    )
    assert overlap.is_in_project.tolist() == [True, True, False, False, False]
    assert overlap.groups.tolist() == [0, 1, 2, 3, 3]
