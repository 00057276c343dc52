"""Temperature scaling by bisection."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from pipeline.runtime import temperature
from pipeline.runtime.forward import ModelOutputs
from pipeline.runtime.temperature import find_best_temperature


@pytest.mark.parametrize("logit_scale", [0, 1e-6, 1e-4, 1e-2, 1, 100])
@pytest.mark.parametrize("margin", [-1, 0, 1, 20])
def test_calibrated_loss_equals_exhaustive_search_in_float32(logit_scale, margin):
    """Small values of `logit_scale` make the loss flat to within its rounding error."""
    candidates = np.geomspace(0.25, 64, 49).tolist()
    torch.manual_seed(0)
    for _ in range(10):
        labels = torch.randint(3, (50,))
        logits = logit_scale * (torch.randn(50, 3) + margin * torch.eye(3)[labels])
        expected = min(cross_entropy(logits / value, labels).item() for value in candidates)
        assert ModelOutputs(labels, logits, logits).calibrated_loss == expected


def test_calibrated_loss_ranks_overconfident_model_above_uniform_model():
    labels = torch.tensor([0] * 9 + [1])
    overconfident, uniform = (
        ModelOutputs(labels, torch.tensor([[margin, 0.0]] * 10), labels) for margin in (40, 0)
    )
    label_entropy = -0.9 * np.log(0.9) - 0.1 * np.log(0.1)
    assert overconfident.loss > uniform.loss
    assert overconfident.calibrated_loss == pytest.approx(label_entropy, abs=0.005)
    assert overconfident.calibrated_loss < uniform.calibrated_loss


@pytest.mark.parametrize(
    ("candidates", "label_smoothing", "expected"),
    [([1, 2, 4, 8], 0, 1), ([1, 2, 4, 8], 0.2, 4), ([1, 2, 4, 8], 0.9, 8), ([3], 0, 3)],
)
def test_best_temperature_depends_on_label_smoothing(candidates, label_smoothing, expected):
    labels = torch.arange(2)
    logits = 9 * torch.eye(2)
    fit = find_best_temperature(logits, labels, candidates, label_smoothing)
    assert fit.temperature == expected
    assert fit.loss == cross_entropy(logits / expected, labels, label_smoothing=label_smoothing)


def test_search_evaluates_logarithmic_number_of_candidates(monkeypatch):
    call_count = 0

    def count_cross_entropy_calls(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        return cross_entropy(*args, **kwargs)

    monkeypatch.setattr(temperature, "cross_entropy", count_cross_entropy_calls)
    candidates = np.geomspace(0.01, 100, 2**14).tolist()
    fit = find_best_temperature(9 * torch.eye(2).double(), torch.arange(2), candidates, 0.2)
    assert fit.temperature == pytest.approx(9 / np.log(9), rel=1e-3)
    assert call_count <= 2 * 14 + 2
