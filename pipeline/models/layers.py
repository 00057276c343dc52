"""Layers that the families share."""

import inspect
from annotationlib import Format
from collections import OrderedDict

from torch import Tensor, nn

from .cpu_layers import BatchNorm


def conv(
    in_channels: int,
    out_channels: int,
    kernel: int = 1,
    stride: int = 1,
    *,
    depthwise: bool = False,
    bias: bool = False,
    norm: bool = True,
    activation: type[nn.Module] | None = nn.ReLU,
) -> nn.Sequential:
    """Build a padded convolution, followed by BatchNorm if `norm` is set, and by `activation`."""
    groups = in_channels if depthwise else 1
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel, stride, padding=kernel // 2, groups=groups, bias=bias
    )
    layers: OrderedDict[str, nn.Module] = OrderedDict(conv=convolution)
    if norm:
        layers["bn"] = BatchNorm(out_channels)
        if convolution.bias is not None:
            # BatchNorm cancels the bias, so its gradient is zero and need not be computed.
            convolution.bias.requires_grad_(False)
    if activation:
        layers["activation"] = _build_activation(activation)
    return nn.Sequential(layers)


def _build_activation(activation: type[nn.Module]) -> nn.Module:
    """Instantiate `activation`, with `inplace=True` if its constructor has that parameter."""
    # FORWARDREF tolerates annotations whose names are imported only for type checking.
    signature = inspect.signature(activation, annotation_format=Format.FORWARDREF)
    return activation(inplace=True) if "inplace" in signature.parameters else activation()


class ChannelGate(nn.Sequential):
    """Computes squeeze-and-excitation's per-channel scale (Hu et al. 2018), with timm's keys."""

    def __init__(self, channels: int, squeeze_channels: int) -> None:
        layers = OrderedDict(
            pool=nn.AdaptiveAvgPool2d(1),
            conv_reduce=nn.Conv2d(channels, squeeze_channels, 1),
            relu=nn.ReLU(),
            conv_expand=nn.Conv2d(squeeze_channels, channels, 1),
            gate=nn.Hardsigmoid(),
        )
        super().__init__(layers)


class MeanPool(nn.Module):
    """Global average pooling, from (N, C, H, W) to (N, C)."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)
