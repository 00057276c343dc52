"""The base classes of every family's `Settings` and `Network`."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from ..base.settings import Settings

Size = Annotated[int, Field(ge=32, le=1024)]  # The side of the square input, in pixels.
Count = Annotated[int, Field(ge=0, le=32)]  # A number of blocks.

# Input normalization: the RGB means and standard deviations, for pixel values from 0 to 1.
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
UNIT_RANGE = ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))


class NetworkSettings(Settings):
    # The family's default training hyperparameters, for the keys that a model's entry omits.
    recipe: ClassVar[dict[str, object]] = {}

    size: Size
    # Per stage, the number of blocks after the first, which changes the shape. Pruning lowers it.
    blocks: list[Count]

    def fetch_weights(self) -> None:
        """Download any pretrained weights, so that a failure is reported before training starts."""


class Classifier(nn.Module):
    """Maps uint8 images of shape (N, size, size, 3) to logits of shape (N, num_classes).

    The input is normalized with `levels`, the RGB means and standard deviations. `stem`, `stages`
    and `head` then compute the features, and `classify` maps the features to logits.
    """

    # The normalized input is `pixel * gain + offset`, per channel.
    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        size: int,
        levels: tuple[tuple[float, ...], tuple[float, ...]],
        stem: nn.Module,
        stages: list[nn.Sequential],
        head: nn.Module,
        classify: nn.Module,
    ) -> None:
        super().__init__()
        self.size = size
        self.stem = stem
        self.stages = nn.Sequential(*stages)
        self.head = head
        self.classify = classify
        mean, std = torch.tensor(levels)
        self.register_buffer("gain", 1 / (255 * std), persistent=False)
        self.register_buffer("offset", -mean / std, persistent=False)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                _replace_pointwise_stride(layer)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classify(self.features(images))
        return logits

    def features(self, images: Tensor) -> Tensor:
        """Return the input of `classify` for a batch of uint8 images."""
        # Normalize flattened pixel rows: a CPU cannot vectorize over an innermost dimension of 3.
        rows = images.flatten(2).to(self.gain.dtype)
        rows = torch.addcmul(self.offset.repeat(self.size), rows, self.gain.repeat(self.size))
        normalized = rows.view(-1, self.size, self.size, 3).permute(0, 3, 1, 2)
        features: Tensor = self.head(self.stages(self.stem(normalized)))
        return features

    def compute_penalty(self, features: Tensor) -> Tensor | float:
        """Return a regularization term, which is added to the training loss of each batch."""
        return 0.0

    def initialize_weights(self) -> None:
        """Replace a new network's random weights, for example with pretrained ones."""


def _replace_pointwise_stride(layer: nn.Conv2d) -> None:
    """Replace the stride of a 1×1 convolution on few channels with equivalent input subsampling.

    On a CPU, such a layer's backward pass returns wrong gradients or crashes (oneDNN issue 6035).
    RepVGG, MobileOne and FastViT start with one.
    """
    is_pointwise = (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))
    if is_pointwise and layer.stride != (1, 1) and layer.groups == 1 and layer.in_channels < 16:
        (stride_y, stride_x), layer.stride = layer.stride, (1, 1)
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :, ::stride_y, ::stride_x])


def resize_batch(images: Tensor, size: int) -> Tensor:
    """Resize NHWC images. Matches `io.images.resize_image` within 1/255, several times as fast."""
    if images.shape[1] == size:
        return images
    batch = images.permute(0, 3, 1, 2)
    batch = batch if batch.is_cpu else batch.float()  # Only the CPU kernel supports uint8.
    resized: Tensor = nn.functional.interpolate(batch, size, mode="bilinear", antialias=True)
    return resized.permute(0, 2, 3, 1).contiguous()
