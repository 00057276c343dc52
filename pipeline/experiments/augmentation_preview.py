"""Renders a grid of training images and their augmented variants."""

import numpy as np
from PIL import Image

from ..io.images import resize_image
from ..records.split import ImageSubset
from ..training.augmentation import Augmenter
from ..training.config import AugmentationPolicy

IMAGE_COUNT = 5
VARIANT_COUNT = 7
TILE_SIZE_PIXELS = 128
TILE_PADDING_PIXELS = ((2, 2), (2, 2), (0, 0))


def render_preview(policy: AugmentationPolicy, train: ImageSubset) -> Image.Image:
    """Return a grid in which each row is an image of `train`, followed by its variants."""
    augmenter = Augmenter(policy)
    rows = []
    for index in np.unique(np.linspace(0, len(train) - 1, IMAGE_COUNT, dtype=int)):
        image = train.get_image(index)
        variants = [augmenter(image, (index, variant)) for variant in range(VARIANT_COUNT)]
        tiles = [
            np.pad(resize_image(tile, TILE_SIZE_PIXELS), TILE_PADDING_PIXELS, constant_values=255)
            for tile in (image, *variants)
        ]
        rows.append(np.hstack(tiles))
    return Image.fromarray(np.vstack(rows))
