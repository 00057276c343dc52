"""Reference implementations of the papers' networks, in plain PyTorch, from the papers' tables.

The tests compare leafproof's optimized networks with these, and `loops` times them. They take
normalized NCHW tensors, and their state dicts have the same order as those of leafproof's networks.
"""

import torch
from torch import nn
from torchvision.models.shufflenetv2 import InvertedResidual


def _build_conv_bn_relu(in_channels, out_channels, kernel, stride=1, groups=1):
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, groups=groups)
    return [conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


def build_v2plantnet(num_classes):
    layers, in_channels = [*_build_conv_bn_relu(3, 32, 3, 2), nn.MaxPool2d(3, 2, 1)], 32
    for channels, block_count, first_stride in ((64, 3, 1), (128, 7, 2), (256, 3, 2)):
        for stride in [first_stride] + [1] * (block_count - 1):
            layers += _build_conv_bn_relu(in_channels, in_channels, 3, stride, groups=in_channels)
            layers += _build_conv_bn_relu(in_channels, channels, 1)
            in_channels = channels
    return nn.Sequential(
        *layers,
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 256), nn.ReLU()),
        *(nn.Dropout(0.45), nn.Linear(256, num_classes)),
    )


class SGSE(nn.Module):
    def __init__(self, channels, num_groups=4):
        super().__init__()
        self.num_groups = num_groups
        self.gate = nn.Sequential(
            *(nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, channels // 4, 1), nn.ReLU()),
            *(nn.Conv2d(channels // 4, channels, 1), nn.Hardsigmoid()),
        )

    def forward(self, x):
        batch_size, _, height, width = x.shape
        groups = (x * self.gate(x)).reshape(batch_size, self.num_groups, -1, height * width)
        spatial_weights = torch.softmax(groups.mean(2, keepdim=True), 3) * height * width
        return x + (groups * spatial_weights).reshape(x.shape)


def build_es_shufflenetv2(num_classes):
    units, in_channels = [], 24
    for channels, block_count in ((116, 3), (232, 7), (464, 3)):
        units += [InvertedResidual(in_channels, channels, 2)]
        units += [InvertedResidual(channels, channels, 1) for _ in range(block_count)]
        in_channels = channels
    for branch in (branch for unit in units for branch in (unit.branch1, unit.branch2)):
        for index, layer in enumerate(branch):
            if isinstance(layer, nn.ReLU):
                branch[index] = nn.ELU(inplace=True)
    return nn.Sequential(
        *(nn.Conv2d(3, 24, 3, 2, 1, bias=False), nn.ReLU(inplace=True)),
        *(SGSE(24), nn.MaxPool2d(3, 2, 1), *units),
        *(nn.Conv2d(464, 1024, 1, bias=False), nn.ReLU(inplace=True)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1024, num_classes)),
    )
