"""Files that a released version stored must load completely in every later version.

tests/stored/format-1.zip comes from a small project on synthetic leaves, and weights-0.1.0.tar.xz
has a network of every family. Their weights are rounded or periodic, so that they compress well,
and each expected.json has the outputs of 0.1.0. records-0.2.0.zip has the files that
were new in that version. Never replace a sample: add one beside it.
"""

import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from pipeline import Predictor, UserError
from pipeline.base.params import read_params
from pipeline.base.serialization import Record
from pipeline.cli.run_stamp import RunStamp
from pipeline.cli.template import Manifest
from pipeline.dataset.ingest.source_cards import read_source_card
from pipeline.dataset.ingest.sources import FileDigests
from pipeline.dataset.ingest.transfer import TransferSettings
from pipeline.experiments.plans import build_model_plans
from pipeline.experiments.study_plans import StudyPlan
from pipeline.inference.cam import ClassActivationMapper
from pipeline.inference.predictor import ModelCard
from pipeline.models.registry import WeightsHeader, list_families, load_model, save_model
from pipeline.records.audit import AuditRecord, Exclusion
from pipeline.records.crossval import CrossvalRecord
from pipeline.records.evaluation import EvaluationRecord
from pipeline.records.export import ExportRecord
from pipeline.records.history import HistoryRecord
from pipeline.records.image_array import ArrayStamp, ImageChecksums, prepare_image_array
from pipeline.records.image_store import PackHeader
from pipeline.records.label_issues import LabelIssuesRecord
from pipeline.records.pruning import PruningRecord
from pipeline.records.recommendation import RecommendationRecord
from pipeline.records.robustness import RobustnessRecord
from pipeline.records.split import Split
from pipeline.records.split_lock import SplitLock
from pipeline.records.split_summary import SplitSummary
from pipeline.records.study import StudyRecord
from pipeline.records.training import TrainingRecord
from pipeline.records.transfer import TransferRecord
from pipeline.records.transfer_set import TransferSet
from pipeline.records.unlabeled import UnlabeledSet
from pipeline.report.results import load_results
from pipeline.tracking.sync_stamp import SyncStamp
from pipeline.training.cache import CachedTrialRecord
from pipeline.training.config import AugmentationPolicy, Plan
from pipeline.web.site import SiteMetadata
from tests.support.factories import STORED_SAMPLES

RECORDS = {
    ".leafproof.json": Manifest,
    ".trials/receipt.json": CachedTrialRecord,
    "data/audit.json": AuditRecord,
    "data/split.json": Split,
    "data/survey.json": SplitSummary,
    "data/plans/net.json": Plan,
    "data/plans/studies/leak-check.json": StudyPlan,
    "data/transfer/field/classes.json": TransferSet,
    "models/net/training.json": TrainingRecord,
    "models/net/crossval.json": CrossvalRecord,
    "models/net/export.json": ExportRecord,
    "models/net/evaluation.json": EvaluationRecord,
    "models/net/robustness.json": RobustnessRecord,
    "models/net/transfer-field.json": TransferRecord,
    "models/net-pruned/pruning.json": PruningRecord,
    "models/study.leak-check.json": StudyRecord,
    "0.2.0/data/survey.json": SplitSummary,
    "0.2.0/data/photos.checksums.json": ImageChecksums,
    "0.2.0/data/unlabeled.json": UnlabeledSet,
    "0.2.0/data/label-issues.json": LabelIssuesRecord,
    "0.2.0/reports/recommendation.json": RecommendationRecord,
    "0.2.0/reports/history/history.json": HistoryRecord,
    "0.2.0/app/leafproof-app.json": SiteMetadata,
}


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    zipfile.ZipFile(STORED_SAMPLES / "format-1.zip").extractall(tmp_path)
    zipfile.ZipFile(STORED_SAMPLES / "records-0.2.0.zip").extractall(tmp_path / "0.2.0")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


def test_every_record_type_has_stored_sample():
    embedded_types = {WeightsHeader, ModelCard, AugmentationPolicy, PackHeader}
    cache_types = {ArrayStamp, FileDigests, RunStamp, SyncStamp}
    assert set(Record.__subclasses__()) - embedded_types - cache_types == set(RECORDS.values())


@pytest.mark.parametrize("name", RECORDS)
def test_record_loads_completely_and_newer_format_is_rejected(name):
    stored = json.loads((path := Path(name)).read_bytes())
    record = RECORDS[name].load(path)
    loaded = record.model_dump(mode="json")
    if stored["format"] < record.format:  # Format 1 stored exclusions as strings.
        exclusions = {file: str(exclusion) for file, exclusion in record.exclusions.items()}
        loaded |= {"format": 1, "left_out": exclusions}
    if isinstance(record, AuditRecord):  # Format 1 had no metadata.
        assert [image.pop("metadata") for image in loaded["photos"]] == [{}] * len(record.images)
    assert loaded.items() >= stored.items()
    path.write_text(json.dumps(stored | {"format": 99}))
    with pytest.raises(UserError, match="newer leafproof"):
        RECORDS[name].load(path)


def test_stored_params_give_stored_plan_and_results_load():
    stored, params = Plan.load(Path("data/plans/net.json")), read_params()
    plan = build_model_plans(params)["net"]
    changed_defaults = {"activity_l1": 0.0001, "bias_l1": 0.0001}  # See the changelog of 0.2.0.
    assert plan.recipe == stored.recipe
    assert plan.network.options == stored.network.options | changed_defaults
    assert [result.name for result in load_results(params)] == ["net", "net-pruned"]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("params.yaml", read_params),
        ("data/sources/sample.yaml", read_source_card),
        ("data/sources/beans.yaml", read_source_card),
        (
            "data/mappings/plantdoc-plantvillage.yaml",
            lambda path: TransferSettings(photos="", classes=path.stem).load_class_mapping(),
        ),
    ],
)
def test_yaml_file_loads_and_newer_format_is_rejected(name, read):
    path = Path(name)
    assert read(path)
    path.write_bytes(path.read_bytes().replace(b"format: 1", b"format: 99"))
    with pytest.raises(UserError, match="Upgrade leafproof"):
        read(path)


def test_weights_give_stored_logits_and_newer_format_is_rejected(expected):
    model, header = load_model(path := Path("models/net/weights.safetensors"))
    [logits] = model(torch.tensor([expected["photo"]], dtype=torch.uint8))
    assert logits.tolist() == pytest.approx(expected["logits"], abs=1e-3)
    save_model(model, header.model_copy(update={"format": 99}), path)
    with pytest.raises(UserError, match="newer leafproof"):
        load_model(path)


@pytest.mark.parametrize("name", ["model.onnx", "model.int8.onnx"])
def test_onnx_file_gives_stored_outputs_and_newer_format_is_rejected(expected, name):
    predictor, image = Predictor(path := f"models/net/{name}"), np.array(expected["photo"], "u1")
    outputs = predictor.run([image])
    for output, value in expected[name].items():
        assert outputs[output][0].tolist() == pytest.approx(value, rel=1e-3, abs=1e-4)
    assert ClassActivationMapper(predictor).compute_heatmap(image, 0).shape == (2, 2)
    newer = predictor.card.model_copy(update={"format": 99}).model_dump_json()
    onnx.helper.set_model_props(graph := onnx.load(path), {"leafproof": newer})
    onnx.save(graph, path)
    with pytest.raises(UserError, match="newer leafproof"):
        Predictor(path)


@pytest.mark.parametrize("name", ["data/audit.json", "data/survey.json"])
def test_format_1_exclusions_migrate_to_reason_and_detail(name):
    exclusions = {"a.jpg": "the file is empty", "b.jpg": "another label: rust, x: y.jpg"}
    (path := Path(name)).write_text(
        json.dumps(json.loads(path.read_bytes()) | {"left_out": exclusions})
    )
    (record := RECORDS[name].load(path)).save(path)
    assert record.exclusions == {
        "a.jpg": Exclusion("the file is empty"),
        "b.jpg": Exclusion("another label", "rust, x: y.jpg"),
    }
    assert RECORDS[name].load(path) == record


def test_stored_weights_of_every_family_give_stored_logits(tmp_path):
    with tarfile.open(STORED_SAMPLES / "weights-0.1.0.tar.xz") as archive:
        archive.extractall(directory := tmp_path / "weights")
    expected = json.loads((directory / "expected.json").read_bytes())
    families = set()
    for name, logits in expected["logits"].items():
        model, header = load_model(directory / f"{name}.safetensors")
        actual = model(torch.tensor(expected["images"], dtype=torch.uint8))
        torch.testing.assert_close(actual, torch.tensor(logits), atol=1e-3, rtol=0, msg=name)
        families.add(header.network.family)
    assert families | {"foundation"} == set(list_families())


@pytest.mark.slow
def test_stored_foundation_head_gives_stored_logits():
    expected = json.loads(Path("0.2.0/expected.json").read_bytes())
    model, _ = load_model(Path("0.2.0/foundation.safetensors"))
    [logits] = model(torch.tensor([expected["image"]], dtype=torch.uint8))
    assert logits.tolist() == pytest.approx(expected["logits"], abs=1e-3)


def test_stored_packs_give_stored_pixels():
    pixels = np.load(prepare_image_array(Path("0.2.0/data/photos.npy")))
    assert pixels.sum() == json.loads(Path("0.2.0/expected.json").read_bytes())["pixel_sum"]


def test_stored_split_lock_loads_completely():
    content = (path := Path("0.2.0/data/split.lock")).read_bytes()
    SplitLock.load(path).save(path)
    assert path.read_bytes() == content
