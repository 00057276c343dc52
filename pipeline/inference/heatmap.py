"""Renders an image side by side with its heatmap overlay."""

import numpy as np
from PIL import Image, ImageOps

# The lightness increases monotonically, so that the heatmap is also readable in grayscale.
LOW_COLOR, MID_COLOR, HIGH_COLOR = "#10083a", "#d8456c", "#fcf97a"
OVERLAY_OPACITY = 0.6


def render_heatmap_overlay(
    image: np.ndarray, heatmap: np.ndarray, size: tuple[int, int]
) -> Image.Image:
    """Return two panels of `size` (width, height): `image`, and `image` under `heatmap`.

    Only positive attributions are shown, normalized by their maximum.
    """
    normalized = (heatmap.clip(0) / max(heatmap.max(), 1e-9)).astype(np.float32)
    upsampled = np.asarray(Image.fromarray(normalized).resize(size, Image.Resampling.BICUBIC))
    intensities = Image.fromarray((255 * upsampled.clip(0, 1)).astype(np.uint8))
    colorized = ImageOps.colorize(intensities, LOW_COLOR, HIGH_COLOR, MID_COLOR)
    image_panel = Image.fromarray(image).resize(size, Image.Resampling.BICUBIC)
    grayscale_image = ImageOps.grayscale(image_panel).convert("RGB")
    width, height = size
    canvas = Image.new("RGB", (2 * width, height))
    canvas.paste(image_panel)
    canvas.paste(Image.blend(grayscale_image, colorized, OVERLAY_OPACITY), (width, 0))
    return canvas
