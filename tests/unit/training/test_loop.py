"""The training loop: convergence, early stopping, penalties and divergence."""

from dataclasses import replace

import pytest

from pipeline.base.errors import UserError
from pipeline.runtime.forward import compute_outputs
from pipeline.training.trial import run_trial
from tests.support.factories import make_tiny_plan


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "muon"])
def test_optimizer_reduces_training_loss(make_trial, optimizer):
    plan = make_tiny_plan(optimizer=optimizer, learning_rate=0.003, epochs=8)
    history = run_trial(make_trial(plan)).record.history
    assert history[-1].train_loss < 0.7 * history[0].train_loss


def test_early_stopping_restores_best_epoch(make_trial):
    trial = make_trial(make_tiny_plan(epochs=30, patience=2, schedule="constant"))
    # With inverted labels, the validation loss rises as the training loss falls.
    val = replace(trial.train, labels=1 - trial.train.labels)
    model, record = run_trial(replace(trial, val=val))
    losses = [metrics.val_calibrated_loss for metrics in record.history]
    assert len(losses) == record.best_epoch + 2 < 30
    assert compute_outputs(model, val).calibrated_loss == pytest.approx(min(losses))
    assert min(losses) < losses[-1]


def test_l2_penalty_reduces_weight_norm(make_trial):
    norms = {}
    for weight_l2 in (0, 1):
        plan = make_tiny_plan(
            family="v2plantnet", blocks=[0, 0, 0], weight_l2=weight_l2, learning_rate=0.02
        )
        norms[weight_l2] = run_trial(make_trial(plan)).model.head[1].weight.norm()
    assert norms[1] < 0.8 * norms[0]


def test_divergence_error_names_learning_rate(make_trial):
    plan = make_tiny_plan(
        family="v2plantnet", optimizer="sgd", learning_rate=10, weight_l2=1e6, epochs=3
    )
    with pytest.raises(UserError, match=r"diverged.*learning_rate, which is 10\."):
        run_trial(make_trial(plan))
