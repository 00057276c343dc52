"""Runs the examples of docs/shipping.md in a completed project."""

import ast
import base64
import shutil
import sys

import pytest
import requests

from pipeline import Predictor
from tests.support.factories import edit_params, read_doc_code_blocks
from tests.support.processes import (
    find_free_port,
    list_mlflow_runs,
    parse_executed_stages,
    run_command,
    run_leafproof,
    run_shell,
    start_server,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def project(project_copy, completed_project):
    """A completed project with the input images that the examples name."""
    shutil.copytree(completed_project.parent / "leaves" / "rust", project_copy / "more-leaves")
    shutil.copyfile(min((project_copy / "more-leaves").iterdir()), project_copy / "leaf.jpg")
    return project_copy


def predict_example_image(project):
    return Predictor(project / "models/sprout/model.onnx").predict(project / "leaf.jpg")


def test_documented_predict_and_explain_commands_succeed(project):
    for heading in ("From the command line", "Explaining a prediction"):
        [script] = read_doc_code_blocks("shipping", heading)
        assert "leaf.jpg" in run_shell(project, script).stdout
    filenames = {path.name for path in (project / "explanations").iterdir()}
    assert {"leaf.cam.jpg", "leaf.shap.jpg"} <= filenames


@pytest.mark.parametrize("heading", ["From Python", "With ONNX Runtime alone"])
def test_documented_python_example_matches_predictor(project, heading):
    [code] = read_doc_code_blocks("shipping", heading)
    *label_words, confidence, sure = run_command(project, sys.executable, "-c", code).stdout.split()
    expected = predict_example_image(project)
    assert (" ".join(label_words), sure) == (expected.label, str(expected.sure))
    assert float(confidence) == pytest.approx(expected.confidence, abs=1e-4)
    assert ("leafproof import" in code) == (heading == "From Python")


def test_mlflow_server_matches_predictor_and_rejects_invalid_requests(project):
    run_leafproof(project, "run")
    port = find_free_port()
    code_blocks = read_doc_code_blocks("shipping", "As an MLflow model")
    server_script, client_code = (code.replace("5001", str(port)) for code in code_blocks)
    # The registered model must not depend on the project's code.
    shutil.rmtree(project / "pipeline")
    prediction = predict_example_image(project)
    expected_record = {
        "label": prediction.label,
        "confidence": round(prediction.confidence, 4),
        "sure": prediction.sure,
    }
    encoded_image = base64.b64encode((project / "leaf.jpg").read_bytes()).decode()
    encoded_path = base64.b64encode(b"leaf.jpg").decode()

    def post_records(records):
        url = f"http://127.0.0.1:{port}/invocations"
        return requests.post(url, json={"dataframe_records": records}, timeout=60)

    with start_server(port, project, "bash", "-ec", server_script):
        client_output = run_command(project, sys.executable, "-c", client_code).stdout
        assert ast.literal_eval(client_output) == {"predictions": [expected_record]}
        for records, expected_message in (
            (
                [{"photo": encoded_image}, {"photo": encoded_path}],
                "Cannot read photo 2: not an image",
            ),
            ([{"picture": encoded_image}], "photo"),
        ):
            response = post_records(records)
            assert response.status_code == 400
            assert expected_message in response.text
        response = post_records([{"photo": encoded_image}] * 2)
        assert response.json() == {"predictions": [expected_record] * 2}


def test_registry_adds_version_only_for_new_file_and_updates_alias(project):
    for rejection_rate, expected_version_count, expected_alias_version in (
        (0.1, 1, 1),
        (0.5, 2, 2),
        (0.1, 2, 1),
    ):
        edit_params(project, {"export.declined": rejection_rate})
        assert "train@sprout" not in parse_executed_stages(run_leafproof(project, "run"))
        client, _ = list_mlflow_runs(project)
        assert len(client.search_model_versions()) == expected_version_count
        recommended = client.get_model_version_by_alias("leaves", "recommended")
        assert int(recommended.version) == expected_alias_version
