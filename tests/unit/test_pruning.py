import pytest
import torch

from pipeline.base.errors import UserError
from pipeline.models.complexity import count_operations, count_parameters
from pipeline.models.registry import WeightsHeader, load_model, save_model
from pipeline.pruning import Pruner
from pipeline.training.trial import run_trial
from tests.support.factories import have_equal_weights, make_tiny_plan


def count_macs(model):
    return count_operations(model).macs


@pytest.fixture(scope="module")
def trial(make_trial):
    return make_trial(make_tiny_plan(epochs=6))


@pytest.fixture(scope="module")
def trained_model(trial):
    return run_trial(trial).model


@pytest.fixture(scope="module")
def prune_model(trial):
    """Return a function that prunes a model with the given settings."""

    def run_pruner(model, **entry):
        # Evaluate on the training split: the validation split is so small that noise dominates.
        return Pruner(model, entry, "prune.test").prune(trial.train, val=trial.train)

    return run_pruner


@pytest.mark.parametrize(
    ("entry", "keep"),
    [
        ({"family": "sprout"}, [1, 0, 0]),
        ({"family": "sprout", "pretrained": True}, [0, 1, 0]),
        ({"family": "v2plantnet"}, [1, 4, 2]),
        ({"family": "shufflenetv2", "activation": "elu", "attention": "sgse"}, [2, 7, 2]),
    ],
    ids=["sprout", "sprout-pretrained", "v2plantnet", "es-shufflenetv2"],
)
def test_keep_retains_first_blocks_and_pruned_model_reloads(make_trial, entry, keep, tmp_path):
    plan = make_tiny_plan(**entry, epochs=5)
    trial, model = make_trial(plan), plan.network.build(2)
    pruner = Pruner(model, {"keep": keep}, "prune.test")
    pruned_model, record = pruner.prune(trial.train, trial.val)
    weights = model.state_dict()
    assert all(value.equal(weights[key]) for key, value in pruned_model.state_dict().items())
    assert len(record.removals) == sum(plan.network.options["blocks"]) - sum(keep)
    assert record.removals[-1].after.macs == count_macs(pruned_model) < record.unpruned.macs

    fine_tuning_plan = pruner.build_fine_tuning_plan(plan, pruned_model, len(trial.train))
    assert fine_tuning_plan.network.options["blocks"] == keep
    assert fine_tuning_plan.recipe.epochs == 2
    path = tmp_path / "weights.safetensors"
    save_model(
        pruned_model, WeightsHeader(network=fine_tuning_plan.network, classes=["a", "b"]), path
    )
    loaded_model, header = load_model(path)
    assert header.classes == ["a", "b"]
    assert have_equal_weights(loaded_model, pruned_model)


@pytest.mark.parametrize(
    ("metric", "count_metric"), [("macs", count_macs), ("parameters", count_parameters)]
)
@pytest.mark.parametrize("fraction", [0.95, 0.8])
def test_pruning_stops_when_budget_is_met(
    trained_model, prune_model, metric, count_metric, fraction
):
    limit = int(fraction * count_metric(trained_model))
    pruned_model, record = prune_model(trained_model, **{metric: limit})
    before_last_removal, _ = record.list_steps()[-1]
    assert count_metric(pruned_model) <= limit < getattr(before_last_removal, metric)
    assert have_equal_weights(pruned_model, prune_model(trained_model, **{metric: fraction}).model)


@pytest.mark.parametrize(("corrupt_index", "intact_index"), [(1, 2), (2, 1)])
def test_pruning_removes_corrupt_block_first(
    trial, trained_model, prune_model, corrupt_index, intact_index
):
    model = trial.plan.network.build(2)
    model.load_state_dict(trained_model.state_dict())
    torch.manual_seed(0)
    with torch.no_grad():
        model.stages[0][corrupt_index].project.conv.weight.normal_()
        model.stages[0][corrupt_index].project.bn.weight.fill_(30)
    pruned_model, record = prune_model(model, macs=0.95)
    [removal] = record.removals
    assert (removal.stage, removal.block) == (1, corrupt_index)
    assert removal.after.val_loss < record.unpruned.val_loss
    assert have_equal_weights(pruned_model.stages[0][1], trained_model.stages[0][intact_index])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "either keep or a budget .* must be set, got neither"),
        ({"keep": [1, 1, 0], "macs": 0.9}, "either keep or a budget .* must be set, got both"),
        ({"keep": []}, r"keep must have one count per stage.* \[2, 1, 0\] removable .*got \[\]"),
        ({"keep": [2, 1, 0]}, r"at least one lower, got \[2, 1, 0\]"),
        ({"macs": 0.1}, r"macs must be at least [\d,]+ \(a fraction of 0\.\d\d?\).*got 0\.1\."),
        ({"parameters": 5000}, r"parameters must be at least [\d,]+ .*got 5,000\."),
        ({"parameters": 1e9}, "below the unpruned model's .*got parameters: 1,000,000,000"),
        ({"macs": 1}, r"below the unpruned model's .*got macs: 1\."),
    ],
)
def test_pruner_rejects_unsatisfiable_settings(trained_model, prune_model, entry, message):
    with pytest.raises(UserError, match=message):
        prune_model(trained_model, **entry)
