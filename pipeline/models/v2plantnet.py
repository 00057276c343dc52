"""V²PlantNet: "Optimised MobileNet for very lightweight and accurate plant leaf disease
detection", doi:10.1038/s41598-025-27393-z.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from .classifier import UNIT_RANGE, Classifier, Count, NetworkSettings, Size
from .layers import MeanPool, conv

STEM_CHANNELS = 32
STAGE_CHANNELS = (64, 128, 256)
STAGE_STRIDES = (1, 2, 2)
HEAD_FEATURES = 256


class Settings(NetworkSettings):
    # The paper specifies optimizer and epochs. The others are leafproof's choice.
    recipe: ClassVar[dict[str, object]] = {
        "optimizer": "adam",
        "learning_rate": 0.001,
        "epochs": 40,
        "batch_size": 32,
        "schedule": "cosine",
        "patience": 15,
    }

    size: Size = 224
    blocks: list[Count] = Field([2, 6, 2], min_length=3, max_length=3)
    batch_norm: bool = True
    dropout: float = Field(0.45, ge=0, lt=1)
    # The paper names these regularizers of the head's linear layer, but not their coefficients.
    weight_l2: float = Field(0.001, ge=0)
    activity_l1: float = Field(0.0001, ge=0)
    bias_l1: float = Field(0.0001, ge=0)


def _build_separable_conv(
    in_channels: int, out_channels: int, stride: int, norm: bool
) -> nn.Sequential:
    return nn.Sequential(
        conv(in_channels, in_channels, 3, stride, depthwise=True, bias=True, norm=norm),
        conv(in_channels, out_channels, bias=True, norm=norm),
    )


class Network(Classifier):
    head: nn.Sequential

    def __init__(self, settings: Settings, num_classes: int) -> None:
        norm = settings.batch_norm
        stages, in_channels = [], STEM_CHANNELS
        for channels, stride, block_count in zip(
            STAGE_CHANNELS, STAGE_STRIDES, settings.blocks, strict=True
        ):
            first_block = _build_separable_conv(in_channels, channels, stride, norm)
            removable_blocks = [
                _build_separable_conv(channels, channels, 1, norm) for _ in range(block_count)
            ]
            stages.append(nn.Sequential(first_block, *removable_blocks))
            in_channels = channels
        super().__init__(
            settings.size,
            UNIT_RANGE,
            stem=nn.Sequential(
                conv(3, STEM_CHANNELS, 3, 2, bias=True, norm=norm, activation=None),
                nn.MaxPool2d(3, 2, 1),
                nn.ReLU(),  # It commutes with max pooling, and here has a quarter of the inputs.
            ),
            stages=stages,
            head=nn.Sequential(MeanPool(), nn.Linear(in_channels, HEAD_FEATURES), nn.ReLU()),
            classify=nn.Sequential(
                nn.Dropout(settings.dropout), nn.Linear(HEAD_FEATURES, num_classes)
            ),
        )
        self.settings = settings

    @torch.no_grad()
    def initialize_weights(self) -> None:
        """Start each block near the identity, since 27 random layers in series learn slowly.

        The paper does not specify the initialization. docs/papers.md compares the alternatives.
        """
        stage: Any
        for stage in self.stages:
            for index, (depthwise, pointwise) in enumerate(stage):
                if index == 0:  # It changes the shape, so it averages and projects.
                    depthwise.conv.weight.mul_(0.3).add_(0.1)
                    nn.init.orthogonal_(pointwise.conv.weight, 0.5)
                else:
                    depthwise.conv.weight.mul_(0.1)[:, 0, 1, 1] += 0.3
                    pointwise.conv.weight.mul_(0.2)[..., 0, 0].diagonal().add_(0.5)
            # A positive shift keeps the ReLUs nearly linear, except for a stage's last.
            norms = [layer for layer in stage.modules() if isinstance(layer, nn.BatchNorm2d)]
            for norm in norms[:-1]:
                norm.bias.fill_(1)
        # The pooled features are positive, so a unit whose weights have a negative sum is dead.
        weight, bias = self.head[1].parameters()
        nn.init.orthogonal_(weight, 3).sub_(weight.mean(1, keepdim=True))
        bias.fill_(0.5)
        nn.init.xavier_uniform_(self.classify.get_parameter("1.weight"))

    def compute_penalty(self, features: Tensor) -> Tensor:
        """Follow Keras: each term is a sum, and the activity term is divided by the batch size."""
        weight, bias = self.head[1].parameters()
        return (
            self.settings.weight_l2 * weight.square().sum()
            + self.settings.activity_l1 * features.abs().sum() / len(features)
            + self.settings.bias_l1 * bias.abs().sum()
        )
