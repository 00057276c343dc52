"""Muon, its selection of parameters, and learning rate schedules."""

import numpy as np
import pytest
import torch
from torch import nn

from pipeline.models.classifier import IMAGENET, Classifier
from pipeline.training.config import Recipe
from pipeline.training.optimizers import LearningRateSchedule, Muon, build_optimizers
from pipeline.training.step import TrainStep
from tests.support.factories import make_tiny_plan


def build_linear_model():
    """Return a model whose only convolution is on the RGB input."""
    return Classifier(
        32,
        IMAGENET,
        stem=nn.Sequential(nn.Conv2d(3, 4, 32), nn.Flatten(), nn.Linear(4, 4)),
        stages=[nn.Sequential(nn.Linear(4, 4))],
        head=nn.Linear(4, 4),
        classify=nn.Linear(4, 2),
    )


def list_parameter_names(model, optimizer):
    names = {parameter: name for name, parameter in model.named_parameters()}
    return [names[parameter] for group in optimizer.param_groups for parameter in group["params"]]


def build_muon_optimizers(model):
    """Also assert that every trainable parameter is in exactly one optimizer."""
    optimizers = build_optimizers(model, Recipe(optimizer="muon"), torch.tensor(0.1))
    actual = [name for optimizer in optimizers for name in list_parameter_names(model, optimizer)]
    expected = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert sorted(actual) == sorted(expected)
    return optimizers


@pytest.mark.parametrize("shape", [(12, 5, 1, 1), (6, 4, 3, 3), (6, 4)])
def test_muon_matches_torch_implementation(shape):
    torch.manual_seed(0)
    actual, expected = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(shape).flatten(1))
    optimizers = (
        Muon([actual], torch.tensor(0.1), 0.1),
        torch.optim.Muon([expected], 0.1, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        actual.grad = torch.randn(shape)
        expected.grad = actual.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual.flatten(1) - expected).norm() < 0.05 * expected.norm()


def test_muon_skips_parameter_without_gradient():
    unused, used = nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(2, 2))
    used.grad = torch.eye(2)
    Muon([unused, used], torch.tensor(0.1), 0.1).step()
    assert unused.equal(torch.ones(2, 2))
    assert not used.equal(torch.ones(2, 2))


@pytest.mark.parametrize(
    "entry",
    [
        {"family": "sprout"},
        {"family": "sprout", "pretrained": True, "blocks": [0, 0, 0]},
        {"family": "v2plantnet", "blocks": [0, 0, 0]},
        {"family": "shufflenetv2"},
    ],
    ids=["sprout", "frozen and pruned sprout", "v2plantnet", "shufflenetv2"],
)
def test_muon_takes_only_hidden_ungrouped_convolutions_of_cnn(entry):
    model = make_tiny_plan(**entry).network.build(2)
    muon, _ = build_muon_optimizers(model)
    _, *hidden_layers = (
        (name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d)
    )
    assert list_parameter_names(model, muon) == [
        f"{name}.weight"
        for name, layer in hidden_layers
        if layer.groups == 1 and layer.weight.requires_grad
    ]


@pytest.mark.parametrize(
    ("is_conv_trainable", "expected"),
    [(True, ["stem.3.weight"]), (False, ["stem.2.weight", "stages.0.0.weight"])],
)
def test_muon_takes_linear_layers_only_without_eligible_convolution(is_conv_trainable, expected):
    model = build_linear_model()
    model.stem.append(nn.Conv2d(4, 4, 1).requires_grad_(is_conv_trainable))
    muon, _ = build_muon_optimizers(model)
    assert list_parameter_names(model, muon) == expected


def test_muon_takes_tied_weight_once():
    model = build_linear_model()
    model.stages[0][0].weight = model.stem[2].weight
    muon, _ = build_muon_optimizers(model)
    assert list_parameter_names(model, muon) == ["stem.2.weight"]


def test_muon_falls_back_to_adamw_without_eligible_weights():
    model = build_linear_model()
    model.stem.requires_grad_(False)
    model.stages.requires_grad_(False)
    assert [type(optimizer) for optimizer in build_muon_optimizers(model)] == [torch.optim.AdamW]


def test_muon_trains_vision_transformer():
    torch.manual_seed(0)
    plan = make_tiny_plan(family="standard", network="test_vit", pretrained=False, optimizer="muon")
    model, labels = plan.network.build(2), np.arange(8) % 2
    train_step = TrainStep(model, plan.recipe, labels)
    muon, _ = train_step.optimizers
    assert "stem.blocks.0.attn.qkv.weight" in list_parameter_names(model, muon)
    images = torch.randint(256, (8, 32, 32, 3), dtype=torch.uint8)
    metrics = [train_step.step(images, torch.from_numpy(labels), 0.003) for _ in range(10)]
    losses, _ = torch.stack(metrics).T
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize(
    ("schedule_name", "expected"),
    [
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 1, 0.8536, 0.5, 0.1464]),
    ],
)
def test_schedule_applies_warmup_then_decay(schedule_name, expected):
    recipe = Recipe(schedule=schedule_name, learning_rate=1, warmup=0.34)
    schedule = LearningRateSchedule(recipe, total_steps=6)
    learning_rates = [schedule.compute_learning_rate(step) for step in range(6)]
    assert learning_rates == pytest.approx(expected, abs=1e-4)


def test_plateau_schedule_halves_learning_rate_after_three_epochs_without_improvement():
    schedule = LearningRateSchedule(Recipe(schedule="plateau", learning_rate=1), total_steps=9)
    learning_rates = []
    for epochs_since_best in (0, 1, 2, 3, 4, 0, 1, 2, 3):
        schedule.end_epoch(epochs_since_best)
        learning_rates.append(schedule.compute_learning_rate(0))
    assert learning_rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.25]
