"""End-to-end runs on the real data sets in LEAFPROOF_TEST_DATA. See docs/architecture.md."""

import csv
import json
import shutil
from collections import defaultdict

import pytest

from pipeline.base.paths import ModelFiles
from pipeline.records.training import TrainingRecord
from pipeline.stages import audit, audit_unlabeled, plan, split, train
from tests.support.factories import edit_params, read_preset, write_yaml
from tests.support.processes import run_leafproof

pytestmark = pytest.mark.slow

BEANS_IMAGE_COUNT = 1295


def test_pretrained_teacher_and_student_classify_corn_diseases(real_data_directory, tmp_path):
    (tmp_path / "corn").mkdir()
    for class_directory in (real_data_directory / "plantvillage").glob("Corn*"):
        (tmp_path / "corn" / class_directory.name).symlink_to(class_directory)
    run_leafproof(tmp_path, "init", "project", "--data", "corn")
    project = tmp_path / "project"
    edit_params(
        project, {"crossval": [], "prune": {}, "models.foundation.network": "resnet18.a1_in1k"}
    )
    result = run_leafproof(project, "run")
    assert "The background predicts the class" in result.stdout
    metrics = json.loads((project / "reports" / "metrics.json").read_bytes())
    assert metrics["sprout"]["accuracy"] > 0.85
    assert metrics["foundation"]["accuracy"] > 0.85


@pytest.mark.parametrize(("model_name", "epochs"), [("v2plantnet", 6), ("es-shufflenetv2", 1)])
def test_paper_network_learns_ten_tomato_classes_with_its_presets_recipe(
    real_data_directory, tmp_path, monkeypatch, model_name, epochs
):
    monkeypatch.chdir(tmp_path)
    for class_directory in (real_data_directory / "plantvillage").glob("Tomato*"):
        shutil.copytree(class_directory, tmp_path / "tomato" / class_directory.name)
    params = read_preset(f"{model_name}-paper")
    params |= {"sources": {"photos": "tomato"}, "data": {"size": 48}, "studies": {}}
    params["models"] = {model_name: params["models"][model_name] | {"size": 48, "epochs": epochs}}
    write_yaml(tmp_path / "params.yaml", params | {"prune": {}, "crossval": []})
    for stage in (audit, audit_unlabeled, split, plan):
        stage.main()
    train.main(model_name)
    record = TrainingRecord.load(ModelFiles(model_name).training)
    assert record.best_epoch_metrics.val_accuracy > 0.78


def test_beans_preserves_predefined_splits_and_stratifies_folds(real_data_directory, tmp_path):
    run_leafproof(tmp_path, "init", ".", "--data", real_data_directory / "beans")
    run_leafproof(tmp_path, "run", "split")
    with (tmp_path / "data" / "split.csv").open(encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) > 0.99 * BEANS_IMAGE_COUNT
    assert all(row["path"].startswith(row["split"]) for row in rows)
    splits_and_folds_by_label = defaultdict(set)
    for row in rows:
        splits_and_folds_by_label[row["label"]] |= {row["split"], row["fold"]}
    assert list(splits_and_folds_by_label.values()) == [{"train", "val", "test", "", *"01234"}] * 3
