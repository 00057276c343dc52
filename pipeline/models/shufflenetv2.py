"""ShuffleNetV2 1.0×, as in "A lightweight model and corn leaf disease recognition",
doi:10.1371/journal.pone.0336945.

With `activation: elu` and `attention: sgse`, it is that paper's ES-ShuffleNetV2.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from .classifier import IMAGENET, Classifier, Count, NetworkSettings, Size
from .cpu_layers import ELU
from .layers import ChannelGate, MeanPool, conv

STEM_CHANNELS = 24
STAGE_CHANNELS = (116, 232, 464)
HEAD_CHANNELS = 1024


class Settings(NetworkSettings):
    # The paper specifies learning_rate, epochs and batch_size. The others are leafproof's choice.
    recipe: ClassVar[dict[str, object]] = {
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "epochs": 60,
        "batch_size": 16,
        "schedule": "cosine",
    }

    size: Size = 256
    blocks: list[Count] = Field([3, 7, 3], min_length=3, max_length=3)
    activation: Literal["relu", "elu", "mish", "swish"] = "relu"
    attention: Literal["none", "se", "cbam", "sgse"] = "none"


ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "elu": ELU,
    "mish": nn.Mish,
    "swish": nn.SiLU,
}


class SE(nn.Module):
    """Squeeze-and-excitation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = ChannelGate(channels, channels // 4)

    def forward(self, x: Tensor) -> Tensor:
        gated: Tensor = x * self.gate(x)
        return gated


class CBAM(nn.Module):
    """Channel attention, then spatial attention, both from means and maxima (Woo et al. 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = nn.Sequential(
            conv(channels, channels // 4, norm=False),
            conv(channels // 4, channels, norm=False, activation=None),
        )
        self.positions = conv(2, 1, 7, norm=False, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        means, maxima = x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
        x = x * torch.sigmoid(self.channels(means) + self.channels(maxima))
        channel_pooled = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], dim=1)
        return x * torch.sigmoid(self.positions(channel_pooled))


class SGSE(nn.Module):
    """Squeeze-and-excitation, then spatial group-wise enhancement, with a residual connection.

    The input is the network's largest feature map, so small matrix products fuse both gates into
    a single scale.
    """

    NUM_GROUPS = 4  # The paper does not specify it.
    group_mask: Tensor  # (group, channel): 1 where the channel belongs to the group.

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = ChannelGate(channels, channels // 4)
        mask = torch.eye(self.NUM_GROUPS).repeat_interleave(channels // self.NUM_GROUPS, dim=1)
        self.register_buffer("group_mask", mask, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        values = x.permute(0, 2, 3, 1).flatten(1, 2)  # (batch, position, channel)
        # The gradient of `mean` would allocate a new feature map, whereas that of `sum` is a view.
        means = values.sum(1).view(-1, channels, 1, 1) / (height * width)
        gates = self.gate(means).view(-1, 1, channels) * self.group_mask
        group_means = values @ (gates.transpose(1, 2) * (self.NUM_GROUPS / channels))
        # Rescale to a mean of 1: a softmax over all positions is negligible beside the residual.
        spatial_weights = group_means.transpose(1, 2).softmax(2) * (height * width)
        scales: Tensor = (spatial_weights.transpose(1, 2) @ gates).add_(1)
        return (values * scales).view(-1, height, width, channels).permute(0, 3, 1, 2)


ATTENTIONS: dict[str, type[nn.Module]] = {"none": nn.Identity, "se": SE, "cbam": CBAM, "sgse": SGSE}


def _build_branch(
    in_channels: int, out_channels: int, stride: int, activation: type[nn.Module]
) -> nn.Sequential:
    return nn.Sequential(
        conv(in_channels, out_channels, activation=activation),
        conv(out_channels, out_channels, 3, stride, depthwise=True, activation=None),
        conv(out_channels, out_channels, activation=activation),
    )


def _interleave_channels(left: Tensor, right: Tensor) -> Tensor:
    """Concatenate and shuffle the channels in a single copy. The result is channels-last."""
    pairs = torch.stack([left.permute(0, 2, 3, 1), right.permute(0, 2, 3, 1)], dim=4)
    return pairs.flatten(3).permute(0, 3, 1, 2)


class DownsampleUnit(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, activation: type[nn.Module]) -> None:
        super().__init__()
        self.left = nn.Sequential(
            conv(in_channels, in_channels, 3, 2, depthwise=True, activation=None),
            conv(in_channels, out_channels // 2, activation=activation),
        )
        self.right = _build_branch(in_channels, out_channels // 2, 2, activation)

    def forward(self, x: Tensor) -> Tensor:
        return _interleave_channels(self.left(x), self.right(x))


class BasicUnit(nn.Module):
    def __init__(self, channels: int, activation: type[nn.Module]) -> None:
        super().__init__()
        self.branch_channels = channels // 2
        self.right = _build_branch(self.branch_channels, self.branch_channels, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        left, right = x.split(self.branch_channels, dim=1)
        return _interleave_channels(left, self.right(right))


class Network(Classifier):
    def __init__(self, settings: Settings, num_classes: int) -> None:
        activation = ACTIVATIONS[settings.activation]
        stages, in_channels = [], STEM_CHANNELS
        for channels, block_count in zip(STAGE_CHANNELS, settings.blocks, strict=True):
            units: list[nn.Module] = [DownsampleUnit(in_channels, channels, activation)]
            units += [BasicUnit(channels, activation) for _ in range(block_count)]
            stages.append(nn.Sequential(*units))
            in_channels = channels
        super().__init__(
            settings.size,
            IMAGENET,
            stem=nn.Sequential(
                conv(3, STEM_CHANNELS, 3, 2, norm=False),
                ATTENTIONS[settings.attention](STEM_CHANNELS),
                nn.MaxPool2d(3, 2, 1),
            ),
            stages=stages,
            head=nn.Sequential(conv(in_channels, HEAD_CHANNELS, norm=False), MeanPool()),
            classify=nn.Linear(HEAD_CHANNELS, num_classes),
        )
