"""A project over several weeks: the report's comparison, and `leafproof evaluate`."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from pipeline.base.errors import UserError
from pipeline.base.params import read_params
from pipeline.base.paths import (
    COMPARISON,
    METRICS,
    MODEL_REPORTS,
    RECOMMENDATION,
    REPORT,
    REPORT_HISTORY,
    SPLIT_TABLE,
    ModelFiles,
)
from pipeline.cli.evaluate import print_evaluation
from pipeline.cli.summary import print_summary
from pipeline.dataset.ingest.label_options import LabelOptions
from pipeline.inference.predictor import Predictor
from pipeline.stages import report
from tests.support.factories import (
    edit_params,
    make_leaf_files,
    read_preset,
    write_files,
    write_yaml,
)
from tests.support.processes import (
    read_metrics,
    run_command,
    run_dvc,
    run_leafproof,
    use_project_directory,
)
from tests.support.stages import run_data_stages, run_model_stages

pytestmark = pytest.mark.slow

MODEL, FIRST_MODEL = ModelFiles("net").onnx, Path("first.onnx")
FILES = make_leaf_files({"rust": "rust", "healthy": "healthy"}, 30)
FARMS = ("<b>north", "=south")
TRAINING_LIBRARIES = (
    *("torch", "dvc", "mlflow", "cv2", "scipy", "sklearn", "pandas", "matplotlib", "jinja2"),
    *("threadpoolctl", "dulwich", "yaml"),
)


def get_leaf_number(path):
    return int(path[-8:-4]) // 50


def write_dataset(leaf_count, rust_name="rust"):
    files = {path: data for path, data in FILES.items() if get_leaf_number(path) < leaf_count}
    write_files(Path("photos"), files)
    lines = ["path,label,leaf_id,farm"]
    for path in files:
        label, leaf = path.partition("/")[0], get_leaf_number(path)
        lines.append(f"{path},{label.replace('rust', rust_name)},{label}{leaf},{FARMS[leaf % 2]}")
    Path("labels.csv").write_text("\n".join(lines))


def run_stages():
    run_data_stages()
    run_model_stages("net")
    report.main()


def read_rows(path):
    with path.open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def list_paths(*split_names, table=SPLIT_TABLE):
    return {row["path"] for row in read_rows(table) if row["split"] in split_names}


def compute_accuracy(model_path, paths):
    predictor = Predictor(model_path)
    predictions = [predictor.predict(Path("photos", path)).label for path in paths]
    pairs = zip(predictions, paths, strict=True)
    return np.mean([(label == "healthy") == path.startswith("healthy") for label, path in pairs])


def evaluate_as_json(capsys, source, *model_paths):
    capsys.readouterr()
    print_evaluation(model_paths, str(source), LabelOptions(), "json")
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def second_week(tmp_path_factory):
    """Return a project that was run, got more images and one more epoch, and was run again."""
    project = tmp_path_factory.mktemp("weeks")
    model = {"family": "sprout", "augment": "sprout", "pretrained": False, "size": 32, "epochs": 4}
    overrides = {
        "sources": {"photos": "photos", "labels": "labels.csv"},
        "data": {"size": 48},
        "split": {"folds": 3, "test": 0.25},
        "models": {"net": model | {"batch_size": 8}},
        "prune": {},
        "crossval": [],
        "studies": {},
    }
    write_yaml(project / "params.yaml", read_preset("demo") | overrides)
    with use_project_directory(project):
        write_dataset(20)
        run_stages()
        assert 'id="history"' not in REPORT.read_text("utf-8")
        shutil.copy(MODEL, FIRST_MODEL)
        shutil.copy(SPLIT_TABLE, "first.csv")
        write_dataset(30)
        edit_params(project, {"models.net.epochs": 5})
        run_stages()
    return project


@pytest.fixture
def project(second_week, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(second_week, tmp_path / "project"))
    return Path.cwd()


def test_report_compares_both_models_on_the_same_test_images(project, capsys):
    test_paths = sorted(list_paths("test"))
    assert [
        (float(row["accuracy"]), int(row["photos"]))
        for row in read_rows(COMPARISON / "previous.csv")
    ] == [(compute_accuracy(path, test_paths), len(test_paths)) for path in (FIRST_MODEL, MODEL)]
    changes = {row["what"]: row["change"] for row in read_rows(COMPARISON / "changes.csv")}
    assert changes == {"Photos": "40 added", "models.net.epochs": "4 → 5"}
    print_summary("leafproof")
    assert f"On the same {len(test_paths)} test photos, net now scores" in capsys.readouterr().out


def test_rerun_keeps_the_comparison_and_reuses_predictions(project):
    expected = RECOMMENDATION.read_bytes()
    for path in REPORT_HISTORY.glob("*.onnx"):
        path.write_bytes(b"")  # Running the previous model would now fail.
    report.main()
    assert RECOMMENDATION.read_bytes() == expected
    shutil.rmtree(REPORT_HISTORY)
    report.main()
    assert json.loads(RECOMMENDATION.read_bytes())["comparison"] is None


def test_new_split_and_renamed_class_are_compared_on_unseen_images(project):
    earlier_test_paths = list_paths("test")
    shutil.copy(MODEL, "second.onnx")
    write_dataset(30, rust_name="leaf rust")
    edit_params(project, {"split.seed": 1})
    run_stages()
    unseen_paths = sorted(list_paths("test") & earlier_test_paths)
    assert 0 < len(unseen_paths) < len(list_paths("test"))
    previous_row, _ = read_rows(COMPARISON / "previous.csv")
    assert int(previous_row["photos"]) == len(unseen_paths)
    assert float(previous_row["accuracy"]) == compute_accuracy("second.onnx", unseen_paths)
    assert "60 relabeled" in read_rows(COMPARISON / "changes.csv")[0]["change"]
    assert len(list(REPORT_HISTORY.glob("*.onnx"))) == 2


def test_student_is_not_scored_on_images_that_it_learned_from_without_labels(project):
    unlabeled_paths = {path for path in FILES if 20 <= get_leaf_number(path) < 25}
    write_files(Path("unlabeled"), {path: FILES[path] for path in unlabeled_paths})
    teacher = read_params()["models"]["net"]
    models = {"net": teacher | {"teacher": "teacher"}, "teacher": teacher}
    edit_params(project, {"models": models, "sources.unlabeled": "unlabeled"})
    # No model meets this limit, so the smaller one, the student, is recommended.
    edit_params(project, {"models.net.blocks": [0, 0, 0], "recommend": {"max_megabytes": 0.001}})
    for leaf_count in (20, 30):
        write_dataset(leaf_count)
        run_data_stages()
        for name in models:
            run_model_stages(name)
        report.main()
    assert list_paths("test") & unlabeled_paths
    previous_row, _ = read_rows(COMPARISON / "previous.csv")
    assert int(previous_row["photos"]) == len(list_paths("test") - unlabeled_paths)


def test_predictions_and_metadata_scores_match_the_predictor(project):
    rows, predictor = read_rows(MODEL_REPORTS / "net" / "predictions.csv"), Predictor(MODEL)
    assert sorted(row["path"] for row in rows) == sorted(list_paths("val", "test"))
    for row in rows:
        assert row["prediction"] == predictor.predict(Path("photos", row["path"])).label
        assert row["farm"] == ("<b>north", "'=south")[get_leaf_number(row["path"]) % 2]
    val_accuracy = np.mean([row["correct"] == "true" for row in rows if row["split"] == "val"])
    assert read_metrics(project)["net"]["val_accuracy"] == pytest.approx(val_accuracy, abs=1e-6)
    [table_path] = COMPARISON.glob("metadata-*-farm.csv")
    for parity, row in enumerate(read_rows(table_path)):
        paths = [path for path in list_paths("test") if get_leaf_number(path) % 2 == parity]
        low, value, high = (float(row[f"net accuracy{end}"]) for end in ("_low", "", "_high"))
        assert low <= value == compute_accuracy(MODEL, paths) <= high


def test_second_report_opens_with_the_comparison_in_a_browser(project, page):
    edit_params(project, {"recommend": {"max_megabytes": 0.001}})
    report.main()
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(REPORT.resolve().as_uri())
    assert page.locator("h2").first.inner_text() == "Since the last recommended model"
    assert "No model meets recommend.max_megabytes: 0.001" in page.inner_text("p.warnings")
    assert page.locator("[data-file$='-farm'] tbody th").all_inner_texts() == list(FARMS)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_evaluate_excludes_images_that_either_model_saw(project, capsys):
    result = evaluate_as_json(capsys, "labels.csv", MODEL)
    metrics = json.loads(METRICS.read_bytes())["net"]
    for key in ("accuracy", "accuracy_low", "accuracy_high"):
        assert result[key] == pytest.approx(metrics[key], abs=1e-6)
    for name in ("train", "val"):
        assert result["excluded"][name] == len(list_paths(name))

    result = evaluate_as_json(capsys, "photos", FIRST_MODEL)
    seen_paths = list_paths("train", "val", table=Path("first.csv"))
    assert result["image_count"] == len(FILES) - len(seen_paths)
    assert result["accuracy"] == compute_accuracy(FIRST_MODEL, FILES.keys() - seen_paths)

    result = evaluate_as_json(capsys, "photos", FIRST_MODEL, MODEL)
    expected = [compute_accuracy(path, list_paths("test")) for path in (FIRST_MODEL, MODEL)]
    assert [result["accuracy"], result["against"]["accuracy"]] == expected
    assert result["against"]["difference"] == pytest.approx(expected[0] - expected[1])


def test_evaluate_accounts_for_every_file_of_an_archive(project, capsys):
    files = make_leaf_files(
        {"Rust": "rust", "Healthy": "healthy", "spot": "bacterial spot"}, 4, 1, 80
    )
    scored_paths = [path for path in files if not path.startswith("spot")]
    files |= {"Rust/corrupt.jpg": b"text", "Rust/repeat.jpg": files[scored_paths[0]]}
    archive = shutil.make_archive("new", "gztar", write_files(Path("new"), files))
    result = evaluate_as_json(capsys, archive, MODEL)
    counts = {reason: count for reason, count in result["excluded"].items() if count}
    assert counts == {"unknown_class": 4, "identical": 1, "unreadable": 1}
    assert result["unknown_classes"] == {"spot": 4}
    labels = [path.partition("/")[0].lower() for path in scored_paths]
    predictions = [Predictor(MODEL).predict(files[path]).label for path in scored_paths]
    assert result["confusion_matrix"] == confusion_matrix(labels, predictions).tolist()


def test_evaluate_rejects_a_source_without_usable_images(project):
    write_files(Path("other"), ["rusty/1.jpg", "spot/1.jpg"])
    with pytest.raises(UserError, match=r"SOURCE must be an existing path.* got 'missing/photos'"):
        print_evaluation([MODEL], "missing/photos", LabelOptions(), "table")
    with pytest.raises(UserError, match=r"no photo to score.* rusty \(1\).*Did you mean rust\?"):
        print_evaluation([MODEL], "other", LabelOptions(), "table")


def test_evaluate_needs_no_training_library_and_warns_outside_the_project(project, tmp_path):
    shutil.copy(MODEL, tmp_path)
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({TRAINING_LIBRARIES}));"
        "from leafproof.cli import main; main()"
    )
    arguments = ("evaluate", "model.onnx", project / "labels.csv", "--against", "model.onnx")
    output = run_command(tmp_path, sys.executable, "-c", script, *arguments).stdout
    assert "on 120 photos in 60 groups" in output
    assert "+0.0 points (p = 1.000) is not statistically significant" in output
    assert "Warning: The project that trained model.onnx was not found" in output


def test_dvc_keeps_the_history_and_shows_the_headline_metrics(project_copy):
    edit_params(project_copy, {"models.sprout.epochs": 1})
    assert "previously recommended model (sprout)" in run_leafproof(project_copy, "run").stdout
    assert len(run_dvc(project_copy, "metrics", "diff", "--all").stdout.strip().splitlines()) == 6
    metrics = read_metrics(project_copy)["sprout"]
    output = run_dvc(project_copy, "metrics", "show").stdout
    assert max(map(len, output.splitlines())) <= 120
    assert "sprout.val_accuracy" in output
    # The command in the manual of 0.1.0.
    pattern = "Experiment|sprout.accuracy$|sprout.learning_rate"
    output = run_dvc(project_copy, "exp", "show", "--csv", "--drop", ".*", "--keep", pattern).stdout
    row = next(csv.DictReader(output.splitlines()))
    assert float(row["sprout.accuracy"]) == metrics["accuracy"]
    output = run_dvc(project_copy, "metrics", "diff", "--targets", METRICS).stdout
    assert "sprout.loss" in output
