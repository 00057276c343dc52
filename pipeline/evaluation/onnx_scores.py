"""An exported ONNX file's scores and example heatmaps on the test split."""

from pathlib import Path

import numpy as np

from ..inference.cam import ClassActivationMapper
from ..inference.predictor import Predictor
from ..records.evaluation import CamExample, OnnxScores
from ..records.scores import Estimate
from ..records.split import ImageSubset
from .bootstrap import estimate_accuracy
from .calibration import compute_calibration_error
from .latency import measure_latency_ms

MAX_EXAMPLE_COUNT = 6  # Applies separately to incorrect and to correct predictions.


def score_onnx_file(path: Path, outputs: dict[str, np.ndarray], test: ImageSubset) -> OnnxScores:
    """Score the file at `path`. `outputs` is the result of `compute_onnx_outputs` for `test`."""
    probabilities, sure = outputs["probabilities"], outputs["sure"]
    correct = probabilities.argmax(1) == test.labels
    return OnnxScores(
        accuracy=estimate_accuracy(correct, test.groups),
        coverage=float(sure.mean()),
        selective_accuracy=(
            estimate_accuracy(correct[sure], test.groups[sure]) if sure.any() else Estimate(None)
        ),
        calibration_error=compute_calibration_error(probabilities.max(1), correct),
        file_bytes=path.stat().st_size,
        latency_ms=measure_latency_ms(path.read_bytes()),
    )


def compute_cam_examples(
    path: Path, probabilities: np.ndarray, test: ImageSubset
) -> list[CamExample]:
    """Return the class activation map of the predicted class for each selected example."""
    mapper, predictions = ClassActivationMapper(Predictor(path)), probabilities.argmax(1)
    examples = []
    for index in select_examples(probabilities, test):
        heatmap = mapper.compute_heatmap(test.get_image(index), predictions[index])
        examples.append(CamExample(index, heatmap.astype(float).round(4).tolist()))
    return examples


def select_examples(probabilities: np.ndarray, test: ImageSubset) -> list[int]:
    """Return indices into `test`: the most confident errors, then random correct predictions.

    There is at most one error per group, and at most one correct prediction per class.
    """
    correct = probabilities.argmax(1) == test.labels
    confidence_order = np.argsort(-probabilities.max(1), kind="stable")
    random_order = np.random.default_rng(0).permutation(len(test))
    return [
        *_select_first_per_key(confidence_order[~correct[confidence_order]], test.groups),
        *_select_first_per_key(random_order[correct[random_order]], test.labels),
    ]


def _select_first_per_key(indices: np.ndarray, keys: np.ndarray) -> list[int]:
    """Return the first MAX_EXAMPLE_COUNT of `indices` whose values in `keys` are distinct."""
    _, first_occurrences = np.unique(keys[indices], return_index=True)
    return [int(index) for index in indices[np.sort(first_occurrences)[:MAX_EXAMPLE_COUNT]]]
