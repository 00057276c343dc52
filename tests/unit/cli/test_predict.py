"""Prediction from exported files, through `leafproof predict` and through `Predictor`."""

import csv
import io
import json
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
import torch
from PIL import ExifTags, Image

from pipeline import Predictor, UnreadablePhoto, UserError
from pipeline.export.onnx_graph import verify_export
from pipeline.io.images import decode_image, resize_image
from tests.support.exporting import export_model
from tests.support.factories import (
    PEPPER,
    REPOSITORY,
    encode_image,
    make_random_image,
    make_tiny_plan,
    write_files,
)
from tests.support.processes import run_command, run_leafproof
from tests.unit.models.test_families import ES_SHUFFLENETV2

CLASS_NAMES = [PEPPER, "=SUM(A1)", "葉"]
IMAGES = [np.asarray(make_random_image(seed, 48)) for seed in range(12)]


class Workspace(NamedTuple):
    """A directory with both ONNX files and input images, and the torch model's predictions."""

    directory: Path
    image_paths: list[str]  # Relative to `directory`.
    expected_labels: list[str]
    expected_confidences: list[float]


def build_untrained_model(**entry):
    """Fit the BatchNorm statistics and center the logits, so that predictions vary by image."""
    torch.manual_seed(0)
    model = make_tiny_plan(**entry).network.build(len(CLASS_NAMES))
    batch = torch.from_numpy(np.stack([resize_image(image, 32) for image in IMAGES]))
    for _ in range(30):
        model(batch)
    *_, output_bias = model.classify.parameters()
    output_bias.data -= model.eval()(batch).mean(0)
    return model


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, make_trial):
    directory, model = tmp_path_factory.mktemp("predict"), build_untrained_model()
    model_path = export_model(model, make_trial(make_tiny_plan()), directory, CLASS_NAMES)
    temperature = Predictor(model_path).card.rule.temperature
    files = {
        f"=leaves/{seed:02}, é.png": encode_image(make_random_image(seed, 100), "PNG")
        for seed in range(12)
    }
    write_files(directory, files | {"=leaves/.DS_Store": b"", "empty.jpg": b""})
    batch = np.stack([resize_image(decode_image(data, 48).pixels, 32) for data in files.values()])
    confidences, labels = (model(torch.from_numpy(batch)) / temperature).softmax(1).max(1)
    assert len(set(labels.tolist())) == 3
    return Workspace(
        directory, list(files), [CLASS_NAMES[label] for label in labels], confidences.tolist()
    )


@pytest.mark.parametrize(
    "entry",
    [
        {"family": "sprout"},
        {"family": "v2plantnet"},
        ES_SHUFFLENETV2,
        ES_SHUFFLENETV2 | {"attention": "cbam"},
    ],
    ids=["sprout", "v2plantnet", "shufflenetv2-sgse", "shufflenetv2-cbam"],
)
def test_export_writes_two_self_contained_files_without_local_paths(tmp_path, make_trial, entry):
    model = build_untrained_model(**entry)
    float_path = export_model(model, make_trial(make_tiny_plan()), tmp_path, CLASS_NAMES)
    verify_export(float_path, model, IMAGES[:5])
    int8_path = tmp_path / "model.int8.onnx"
    assert sorted(tmp_path.iterdir()) == [int8_path, float_path]
    assert int8_path.stat().st_size < 0.36 * float_path.stat().st_size
    probabilities = {}
    for path in (float_path, int8_path):
        onnx.checker.check_model(path)
        assert str(REPOSITORY).encode() not in path.read_bytes()
        assert b"site-packages" not in path.read_bytes()
        predictor = Predictor(path)
        assert predictor.card == Predictor(float_path).card
        probabilities[path] = predictor.run(IMAGES)["probabilities"]
        [unbatched_probabilities] = predictor.run([IMAGES[3]])["probabilities"]
        assert probabilities[path][3] == pytest.approx(unbatched_probabilities, abs=1e-4)
    assert probabilities[int8_path] == pytest.approx(probabilities[float_path], abs=0.05)


def test_int8_file_uses_no_cpu_dependent_integer_arithmetic(workspace):
    graph = onnx.load(workspace.directory / "model.int8.onnx").graph
    int8_names = {
        tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8
    }
    assert {node.op_type for node in graph.node if int8_names.intersection(node.input)} == {"Cast"}


def test_verify_export_deletes_file_that_differs_from_model(tmp_path, make_trial):
    model = build_untrained_model()
    path = export_model(model, make_trial(make_tiny_plan()), tmp_path, CLASS_NAMES)
    model.classify.bias.data[0] += 0.1 * Predictor(path).card.rule.temperature
    with pytest.raises(UserError, match="differ from the model"):
        verify_export(path, model, IMAGES)
    assert not path.exists()


def test_json_output_matches_torch_model_and_lists_runners_up(workspace):
    arguments = ("predict", "model.onnx", "=leaves", "--format", "json", "--top", "9")
    records = json.loads(run_leafproof(workspace.directory, *arguments).stdout)
    assert [record["path"] for record in records] == workspace.image_paths
    assert [record["label"] for record in records] == workspace.expected_labels
    assert [record["confidence"] for record in records] == pytest.approx(
        workspace.expected_confidences, abs=2e-4
    )
    for record in records:
        entries = [record, *record["runners_up"]]
        assert {entry["label"] for entry in entries} == set(CLASS_NAMES)
        confidences = [entry["confidence"] for entry in entries]
        assert confidences == sorted(confidences, reverse=True)
        assert sum(confidences) == pytest.approx(1, abs=1e-3)


def test_csv_output_escapes_formulas_and_skips_unreadable_image(workspace):
    arguments = ("predict", "model.onnx", "empty.jpg", "=leaves", "--format", "csv")
    result = run_leafproof(workspace.directory, *arguments, ok=False, PYTHONIOENCODING="ascii")
    assert result.stderr == "Cannot read empty.jpg: the file is empty.\n"
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert header == ["path", "label", "confidence", "sure"]
    paths, labels, _, sure_values = map(list, zip(*rows, strict=True))
    assert paths == [f"./{path}" for path in workspace.image_paths]
    assert labels == [label.replace("=", "'=") for label in workspace.expected_labels]
    assert set(sure_values) == {"false"}  # Random images are out of distribution.


def test_csv_output_for_archive_includes_runner_up_columns(workspace, tmp_path):
    with zipfile.ZipFile(tmp_path / "leaves.zip", "w") as archive:
        archive.write(workspace.directory / workspace.image_paths[0], "one.png")
    model_path = workspace.directory / "model.int8.onnx"
    arguments = ("predict", model_path, "leaves.zip", "--format", "csv", "--top", "2")
    [row] = csv.DictReader(io.StringIO(run_leafproof(tmp_path, *arguments).stdout))
    assert list(row)[4:] == ["label_2", "confidence_2"]
    assert row["path"] == "leaves.zip/one.png"
    assert row["label"].lstrip("'") == workspace.expected_labels[0]


def test_predict_command_prints_table_without_importing_torch(workspace):
    command = (sys.executable, "-X", "importtime", "-m", "leafproof", "predict")
    result = run_command(workspace.directory, *command, "model.onnx", workspace.image_paths[0])
    assert result.stdout.splitlines()[1].startswith(workspace.expected_labels[0])
    assert "onnxruntime" in result.stderr
    assert " torch\n" not in result.stderr


def test_predictor_returns_same_prediction_for_every_input_type(workspace):
    predictor = Predictor(str(workspace.directory / "model.onnx"))
    path = workspace.directory / workspace.image_paths[1]
    image = Image.open(path)
    inputs = (path, str(path), path.read_bytes(), image, image.convert("RGBA"), np.asarray(image))
    first_prediction, *other_predictions = map(predictor.predict, inputs)
    assert first_prediction.label == workspace.expected_labels[1]
    assert other_predictions == [first_prediction] * 5


def test_predictor_applies_exif_orientation_without_mutating_input(workspace):
    predictor = Predictor(workspace.directory / "model.onnx")
    upright_image = make_random_image(3).resize((60, 40))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise for display.
    rotated_png = encode_image(upright_image.rotate(90, expand=True), "PNG", exif=exif)
    rotated_image = Image.open(io.BytesIO(rotated_png))
    assert predictor.predict(rotated_image) == predictor.predict(upright_image)
    assert rotated_image.size == (40, 60)


@pytest.mark.parametrize(
    "array",
    [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 0, 3), np.uint8)],
    ids=["float64", "channels-first", "empty"],
)
def test_predictor_rejects_array_with_invalid_dtype_or_shape(workspace, array):
    with pytest.raises(UnreadablePhoto) as error:
        Predictor(workspace.directory / "model.onnx").predict(array)
    assert str(error.value) == (
        "an array must be uint8 with shape (height, width, 3), "
        f"got {array.dtype} with shape {array.shape}"
    )


def test_predictor_rejects_non_onnx_file_and_model_without_metadata(workspace, tmp_path):
    model = onnx.load(workspace.directory / "model.onnx")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "no-metadata.onnx")
    for path in (tmp_path / "no-metadata.onnx", workspace.directory / workspace.image_paths[0]):
        with pytest.raises(UserError, match="is not a leafproof model"):
            Predictor(path)


def test_progress_bar_starts_no_child_process(tmp_path):
    script = (
        "import psutil; from leafproof.base.process import configure_process; "
        "from leafproof.base.progress import track_progress; "
        "configure_process(); track_progress('Predicting', 1); print(psutil.Process().children())"
    )
    assert run_command(tmp_path, sys.executable, "-c", script).stdout == "[]\n"
