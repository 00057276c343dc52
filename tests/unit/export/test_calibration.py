"""The temperature of an exported model, and the metrics of its calibration."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from sklearn.calibration import calibration_curve
from torch.nn.functional import cross_entropy

from pipeline.evaluation.calibration import (
    BIN_COUNT,
    compute_calibration_error,
    compute_reliability_bins,
)
from pipeline.export.abstention import fit_temperature
from pipeline.runtime.forward import ModelOutputs


@pytest.mark.parametrize("logit_scale", [0.3, 1, 7])
def test_fit_temperature_recovers_logit_scale(logit_scale):
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 5)
    labels = torch.distributions.Categorical(logits=logits).sample()
    temperature = fit_temperature(ModelOutputs(labels, logit_scale * logits, logits))
    assert temperature == pytest.approx(logit_scale, rel=0.03)


@pytest.mark.parametrize("logit_scale", [1e-3, 0.3, 7, 1e4])
def test_fit_temperature_matches_bounded_continuous_optimum(logit_scale):
    """The smallest and largest `logit_scale` put the optimum on the bounds."""
    torch.manual_seed(0)
    labels = torch.arange(48) % 3
    logits = logit_scale * (torch.randn(48, 3) + torch.eye(3)[labels])

    def compute_loss(log_temperature):
        scaled_logits = logits.double() / np.exp(log_temperature)
        return cross_entropy(scaled_logits, labels, label_smoothing=1 / 50).item()

    expected = np.exp(minimize_scalar(compute_loss, bounds=(-4, 8), method="bounded").x)
    temperature = fit_temperature(ModelOutputs(labels, logits, logits))
    assert temperature == pytest.approx(expected, rel=1e-3)


def test_fit_temperature_limits_confidence_on_small_split_without_errors():
    labels = torch.arange(20) % 2
    logits = 9 * torch.eye(2)[labels]
    temperature = fit_temperature(ModelOutputs(labels, logits, logits))
    assert 0.95 < (logits / temperature).softmax(1).max() < 0.99


@given(seed=st.integers(0, 10**6))
def test_reliability_bins_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    confidences, correct = rng.random(200), rng.random(200) < 0.7
    expected_accuracies, expected_confidences = calibration_curve(
        correct, confidences, n_bins=BIN_COUNT, strategy="uniform"
    )
    bin_confidences, bin_accuracies, _ = np.array(compute_reliability_bins(confidences, correct)).T
    assert bin_confidences == pytest.approx(expected_confidences)
    assert bin_accuracies == pytest.approx(expected_accuracies)


def test_calibration_error_weights_bins_by_sample_count():
    confidences, correct = np.array([1, 1, 1, 0.5]), np.array([True, True, False, True])
    assert compute_calibration_error(confidences, correct) == pytest.approx((1 + 0.5) / 4)
