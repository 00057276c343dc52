from typing import TYPE_CHECKING

import pytest
import torch
from torch import nn

from pipeline.models.cpu_layers import ELU
from pipeline.models.layers import conv

if TYPE_CHECKING:
    from numbers import Real


class ScaledTanh(nn.Module):
    """A custom activation with an annotation that cannot be evaluated at run time."""

    def __init__(self, scale: Real = 2):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return self.scale * x.tanh()


@pytest.mark.parametrize("activation", [nn.GELU, nn.Tanh, nn.PReLU, ScaledTanh])
def test_conv_accepts_activation_without_inplace_parameter(activation):
    torch.manual_seed(0)
    layer, x = conv(3, 6, 3, activation=activation), torch.randn(2, 3, 8, 8)
    output = layer(x)
    torch.testing.assert_close(output, activation()(layer.bn(layer.conv(x))))
    output.sum().backward()
    assert layer.conv.weight.grad.any()


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Hardswish, ELU])
def test_conv_applies_activation_in_place_if_supported(activation):
    assert conv(3, 6, activation=activation).activation.inplace
