"""sprout: the first nine blocks of MobileNetV3-Small (Howard et al. 2019), with a small head.

Of the pretrained layers, only the pointwise convolutions of the last five blocks are trained. The
others process large feature maps or have slow backward passes, and freezing them costs no accuracy.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import torch
from pydantic import Field, field_validator
from safetensors.torch import load_file
from torch import Tensor, nn

from .classifier import IMAGENET, Classifier, Count, NetworkSettings, Size
from .hub import fetch_pretrained_file
from .layers import ChannelGate, conv

PRETRAINED_REPOSITORY = "timm/mobilenetv3_small_100.lamb_in1k"
PRETRAINED_SHA256 = "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697"
MAX_BLOCKS = [2, 1, 2]
HEAD_CHANNELS = 128

type StateDict = dict[str, Tensor]


@dataclass(frozen=True)
class BlockConfig:
    in_channels: int
    expanded_channels: int
    out_channels: int
    kernel_size: int
    stride: int
    activation: type[nn.Module] = nn.Hardswish
    squeeze_channels: int = 0  # Of the squeeze-and-excitation gate. With 0, the block has none.


class StageConfig(NamedTuple):
    first_block: BlockConfig
    removable_block: BlockConfig


# Keyed by each block's prefix in the pretrained state dict.
STEM_BLOCKS = {
    "blocks.0.0": BlockConfig(16, 16, 16, 3, 2, nn.ReLU, squeeze_channels=8),
    "blocks.1.0": BlockConfig(16, 72, 24, 3, 2, nn.ReLU),
    "blocks.1.1": BlockConfig(24, 88, 24, 3, 1, nn.ReLU),
}
# These are blocks.2 to blocks.4 in the pretrained state dict.
STAGES = (
    StageConfig(BlockConfig(24, 96, 40, 5, 2, squeeze_channels=24), BlockConfig(40, 240, 40, 5, 1)),
    StageConfig(BlockConfig(40, 120, 48, 5, 1), BlockConfig(48, 144, 48, 5, 1)),
    StageConfig(BlockConfig(48, 288, 96, 5, 2), BlockConfig(96, 576, 96, 5, 1)),
)


class Settings(NetworkSettings):
    recipe: ClassVar[dict[str, object]] = {
        "optimizer": "muon",
        "learning_rate": 0.002,
        "weight_decay": 0.01,
        "epochs": "auto",
        "schedule": "linear",
        "warmup": 0.05,
        "label_smoothing": 0.1,
    }

    size: Size = 224
    blocks: list[Count] = Field([2, 1, 0], min_length=3, max_length=3)
    pretrained: bool = True

    @field_validator("blocks")
    @classmethod
    def _validate_blocks(cls, blocks: list[int]) -> list[int]:
        if any(count > limit for count, limit in zip(blocks, MAX_BLOCKS, strict=True)):
            raise ValueError(f"must be at most {MAX_BLOCKS}, the block counts of MobileNetV3-Small")
        return blocks

    def fetch_weights(self) -> None:
        if self.pretrained:
            fetch_pretrained_file(PRETRAINED_REPOSITORY, PRETRAINED_SHA256)


class InvertedResidual(nn.Module):
    """Expansion, depthwise convolution and projection, with a residual if the shape is equal."""

    def __init__(self, config: BlockConfig, frozen: bool) -> None:
        super().__init__()
        # A frozen BatchNorm is a constant affine map, so it is folded into the convolution.
        build_conv = partial(conv, bias=frozen, norm=not frozen, activation=config.activation)
        channels = config.expanded_channels
        has_expansion = channels > config.in_channels
        self.expand = build_conv(config.in_channels, channels) if has_expansion else nn.Sequential()
        self.filter = build_conv(
            channels, channels, config.kernel_size, config.stride, depthwise=True
        )
        squeeze_channels = config.squeeze_channels
        self.gate = ChannelGate(channels, squeeze_channels) if squeeze_channels else None
        self.project = build_conv(channels, config.out_channels, activation=None)
        self.has_residual = config.stride == 1 and config.in_channels == config.out_channels
        self.requires_grad_(not frozen)

    def forward(self, x: Tensor) -> Tensor:
        expanded = self.filter(self.expand(x))
        output: Tensor = self.project(expanded * self.gate(expanded) if self.gate else expanded)
        return x + output if self.has_residual else output

    def load_pretrained_weights(self, weights: StateDict) -> None:
        """Load the corresponding timm block's `weights`.

        If only timm's block has a gate, its scale for a typical input is folded into `project`.
        """
        layers = [layer for layer in (self.expand, self.filter, self.project) if len(layer)]
        names = ("conv_pw", "conv_dw", "conv_pwl") if len(layers) == 3 else ("conv_dw", "conv_pw")
        if gate_weights := _select_prefix("se", weights):
            channels, squeeze_channels, _, _ = gate_weights["conv_expand.weight"].shape
            gate = self.gate or ChannelGate(channels, squeeze_channels)
            gate.load_state_dict(gate_weights)
            if not self.gate:
                scale = gate(_compute_typical_activations(_select_prefix("bn2", weights)))
                weights = weights | {"conv_pwl.weight": weights["conv_pwl.weight"] * scale}
        for number, (layer, name) in enumerate(zip(layers, names, strict=True), 1):
            _load_conv(layer, weights[f"{name}.weight"], _select_prefix(f"bn{number}", weights))


def _select_prefix(module_name: str, weights: StateDict) -> StateDict:
    """Return the state dict of the submodule `module_name`."""
    prefix = f"{module_name}."
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def _load_conv(layer: nn.Sequential, weight: Tensor, bn_state: StateDict) -> None:
    """Load a convolution and its BatchNorm, which is folded in if `layer` has none."""
    if hasattr(layer, "bn"):
        bn_weights = {f"bn.{key}": value for key, value in bn_state.items()}
        layer.load_state_dict({"conv.weight": weight} | bn_weights)
    else:
        scale = bn_state["weight"] / (bn_state["running_var"] + 1e-5).sqrt()
        bias = bn_state["bias"] - bn_state["running_mean"] * scale
        layer.load_state_dict({"conv.weight": weight * scale.view(-1, 1, 1, 1), "conv.bias": bias})


def _compute_typical_activations(bn_state: StateDict) -> Tensor:
    """Return the feature map after a BatchNorm and Hardswish, for a normally distributed input."""
    quantiles = torch.special.ndtri(torch.linspace(0.01, 0.99, 50))
    bn_outputs = bn_state["bias"][:, None] + bn_state["weight"][:, None] * quantiles
    return nn.functional.hardswish(bn_outputs)[None, :, :, None]


class MeanStdPool(nn.Module):
    """Pools each channel to its mean (global appearance) and standard deviation (local lesions)."""

    def forward(self, x: Tensor) -> Tensor:
        means = x.float().mean((2, 3), keepdim=True)
        stds = ((x - means).square().mean((2, 3), keepdim=True) + 1e-5).sqrt()
        return torch.cat([means, stds], dim=1).flatten(1)


class Network(Classifier):
    def __init__(self, settings: Settings, num_classes: int) -> None:
        pretrained = settings.pretrained
        stem_conv = conv(3, 16, 3, 2, bias=pretrained, norm=not pretrained, activation=nn.Hardswish)
        stem_conv.requires_grad_(not pretrained)
        stages = [
            nn.Sequential(
                InvertedResidual(stage.first_block, frozen=pretrained and stage_index == 0),
                *(
                    InvertedResidual(stage.removable_block, frozen=False)
                    for _ in range(settings.blocks[stage_index])
                ),
            )
            for stage_index, stage in enumerate(STAGES)
        ]
        stem_blocks = [InvertedResidual(config, pretrained) for config in STEM_BLOCKS.values()]
        super().__init__(
            settings.size,
            IMAGENET,
            stem=nn.Sequential(stem_conv, *stem_blocks),
            stages=stages,
            head=nn.Sequential(
                conv(STAGES[-1].first_block.out_channels, HEAD_CHANNELS),
                MeanStdPool(),
                nn.BatchNorm1d(2 * HEAD_CHANNELS),
            ),
            classify=nn.Linear(2 * HEAD_CHANNELS, num_classes),
        )
        self.pretrained = pretrained
        for layer in self.modules():
            if pretrained and isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.requires_grad_(False)

    @torch.no_grad()
    def initialize_weights(self) -> None:
        if not self.pretrained:
            return
        weights = load_file(fetch_pretrained_file(PRETRAINED_REPOSITORY, PRETRAINED_SHA256))
        stem_conv, *stem_blocks = cast(list[Any], self.stem)
        _load_conv(stem_conv, weights["conv_stem.weight"], _select_prefix("bn1", weights))
        blocks_by_name = dict(zip(STEM_BLOCKS, stem_blocks, strict=True)) | {
            f"blocks.{stage_index}.{block_index}": block
            for stage_index, stage in enumerate(cast(list[Any], self.stages), 2)
            for block_index, block in enumerate(stage)
        }
        for name, block in blocks_by_name.items():
            block.load_pretrained_weights(_select_prefix(name, weights))
