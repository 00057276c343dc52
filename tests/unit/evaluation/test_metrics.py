"""Classification metrics, compared with scikit-learn's, and their undefined cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pipeline.evaluation.metrics import compute_metrics, compute_weighted_metrics


@given(seed=st.integers(0, 10**6), num_classes=st.integers(2, 5))
def test_weighted_metrics_match_scikit_learn(seed, num_classes):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.arange(num_classes), rng.integers(0, num_classes, 25)]
    # Small integers produce tied probabilities.
    counts = rng.integers(1, 5, (len(labels), num_classes)) + 2.0 * np.eye(num_classes)[labels]
    probabilities = counts / counts.sum(1, keepdims=True)
    weights = np.r_[np.ones(num_classes), rng.integers(0, 4, 25)]
    actual = {
        name: values[0]
        for name, values in compute_weighted_metrics(labels, probabilities, weights[None]).items()
    }

    predictions, weighting = probabilities.argmax(1), {"sample_weight": weights}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predictions, average=None, zero_division=0, **weighting
    )
    expected = {
        "macro_precision": precision.mean(),
        "macro_recall": recall.mean(),
        "macro_f1": f1.mean(),
        "mcc": metrics.matthews_corrcoef(labels, predictions, **weighting),
        "loss": metrics.log_loss(labels, probabilities, **weighting),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)

    label = seed % num_classes
    is_positive, is_predicted = labels == label, predictions == label
    scores = probabilities[:, label]
    expected_for_class = {
        "precision": precision[label],
        "recall": recall[label],
        "sensitivity": recall[label],
        "f1": f1[label],
        "specificity": metrics.recall_score(~is_positive, ~is_predicted, **weighting),
        "mcc": metrics.matthews_corrcoef(is_positive, is_predicted, **weighting),
        "average_precision": metrics.average_precision_score(is_positive, scores, **weighting),
        "roc_auc": metrics.roc_auc_score(is_positive, scores, **weighting),
    }
    actual_for_class = {name: actual[f"class_{name}"][label] for name in expected_for_class}
    assert actual_for_class == pytest.approx(expected_for_class)


def test_metric_with_zero_bootstrap_variance_has_no_interval():
    labels = np.arange(40) % 2
    overall, _ = compute_metrics(labels, np.eye(2)[labels], np.arange(40), ["a", "b"])
    assert (overall["macro_f1"].value, overall["macro_f1"].low) == (1, None)


def test_empty_class_has_no_scores_and_single_group_class_has_no_interval():
    labels, groups = np.array([0, 0, 0, 0, 2, 2]), np.array([0, 0, 1, 1, 2, 2])
    probabilities = np.eye(3)[[0, 0, 0, 1, 2, 2]] * 0.7 + 0.1
    overall, class_scores = compute_metrics(labels, probabilities, groups, ["a", "b", "c"])
    assert overall["accuracy"].value == pytest.approx(5 / 6)
    assert overall["macro_recall"].value == pytest.approx((0.75 + 1) / 2)
    assert {estimate.value for estimate in class_scores["b"].scores.values()} == {None}
    single_group_recall = class_scores["c"].scores["recall"]
    assert (single_group_recall.value, single_group_recall.low) == (1, None)
    two_group_recall = class_scores["a"].scores["recall"]
    assert two_group_recall.low < 0.75 < two_group_recall.high
