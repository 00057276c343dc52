"""A seeded synthetic data set: several images of each leaf, with a camera's sequential file names.

Only the lesions depend on the class. Shape, color, dust, background and lighting have the same
distribution in every class.
"""

import zipfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter
from PIL.ImageDraw import Draw, ImageDraw

from ...base.parallel import map_in_threads
from ...base.progress import track_progress
from .source_cards import SyntheticSettings

CANVAS_PIXELS = 256
BACKGROUND_COLORS = ((112, 84, 60), (150, 148, 155), (214, 208, 192), (40, 38, 42), (84, 104, 66))
HALO_COLOR = (190, 180, 60, 130)


def _draw_circle(
    canvas: ImageDraw, center: np.ndarray, radius: float, color: tuple[int, ...]
) -> None:
    canvas.circle((center[0], center[1]), radius, fill=color)


def _sample_positions(rng: Generator, min_count: int, max_count: int) -> np.ndarray:
    count = rng.integers(min_count, max_count + 1)
    return CANVAS_PIXELS / 2 + rng.uniform(-1, 1, (count, 2)) * (80, 48)


def _sample_background_color(rng: Generator) -> tuple[int, int, int]:
    return BACKGROUND_COLORS[rng.integers(len(BACKGROUND_COLORS))]


def _draw_no_lesions(canvas: ImageDraw, rng: Generator) -> None:
    """A healthy leaf has only the dust that `render_leaf` adds to every class."""


def _draw_rust(canvas: ImageDraw, rng: Generator) -> None:
    for center in _sample_positions(rng, 12, 45):
        radius = rng.uniform(4, 7.5)
        _draw_circle(canvas, center, radius, (205, int(rng.integers(90, 135)), 30, 235))


def _draw_early_blight(canvas: ImageDraw, rng: Generator) -> None:
    for center in _sample_positions(rng, 2, 5):
        radius = rng.uniform(13, 26)
        _draw_circle(canvas, center, radius + 3, HALO_COLOR)
        for ring_index in range(4):
            ring_color = (130, 95, 55, 240) if ring_index % 2 else (78, 52, 30, 240)
            _draw_circle(canvas, center, radius * (1 - ring_index / 4), ring_color)


def _draw_bacterial_spot(canvas: ImageDraw, rng: Generator) -> None:
    for center in _sample_positions(rng, 9, 28):
        radius = rng.uniform(4, 8)
        _draw_circle(canvas, center, radius + 2.5, HALO_COLOR)
        _draw_circle(canvas, center, radius, (52, 38, 26, 240))


def _draw_powdery_mildew(canvas: ImageDraw, rng: Generator) -> None:
    for center in _sample_positions(rng, 4, 11):
        for offset in rng.normal(0, 9, (22, 2)):
            _draw_circle(canvas, center + offset, rng.uniform(3, 9), (235, 238, 230, 55))


LESION_RENDERERS: dict[str, Callable[[ImageDraw, Generator], None]] = {
    "bacterial spot": _draw_bacterial_spot,
    "early blight": _draw_early_blight,
    "healthy": _draw_no_lesions,
    "powdery mildew": _draw_powdery_mildew,
    "rust": _draw_rust,
}


def render_leaf(label: str, rng: Generator) -> Image.Image:
    """Return a horizontal leaf of the class `label` on a transparent background."""
    base_color = rng.normal((66, 122, 52), (10, 10, 7))
    leaf = _convert_to_image(base_color * _sample_gain_field(rng, CANVAS_PIXELS, 6, 0.09))
    canvas = Draw(leaf, "RGBA")
    midline, vein_color = CANVAS_PIXELS / 2, (190, 215, 140, int(rng.integers(50, 130)))
    canvas.line((0, midline, CANVAS_PIXELS, midline), vein_color, 3)
    for x in range(20, CANVAS_PIXELS - 40, int(rng.integers(20, 34))):
        canvas.line((x + 55, midline - 95, x, midline, x + 55, midline + 95), vein_color, 2)
    for dust_center in _sample_positions(rng, 0, 5):
        radius = rng.uniform(1, 2.5)
        _draw_circle(canvas, dust_center, radius, (*_sample_background_color(rng), 220))
    LESION_RENDERERS[label](canvas, rng)

    position = np.linspace(0, 1, 120)  # Along the midrib.
    serration = 1 + rng.uniform(0, 0.06) * np.sin(position * rng.uniform(50, 110))
    half_width = (
        rng.uniform(76, 98) * np.sin(np.pi * position ** rng.uniform(0.75, 1)) ** 0.75 * serration
    )
    midrib_x = midline + (position - 0.5) * rng.uniform(235, 254)
    outline = np.r_[
        np.c_[midrib_x, midline + half_width], np.c_[midrib_x, midline - half_width][::-1]
    ]
    mask = Image.new("L", leaf.size)
    Draw(mask).polygon(outline.ravel().tolist(), fill=255)
    leaf.putalpha(mask)
    return leaf


def render_leaf_images(
    label: str, image_count: int, size: int, rng: Generator
) -> list[Image.Image]:
    """Render one leaf on one background in one lighting, at `image_count` random poses."""
    leaf = render_leaf(label, rng)
    background_color = rng.normal(_sample_background_color(rng), 6)
    channel_gains = rng.uniform(0.85, 1.15) * rng.normal(1, 0.025, 3)
    images = []
    for _ in range(image_count):
        scene = _convert_to_image(
            background_color * _sample_gain_field(rng, CANVAS_PIXELS, 14, 0.1)
        )
        shift: Any = tuple(rng.uniform(-14, 14, 2))  # Pillow accepts floats, but annotates int.
        rotated = leaf.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR, translate=shift)
        scene.paste(rotated, mask=rotated)
        scene = scene.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.3))).resize((size, size))
        noise = 3 * rng.standard_normal((size, size, 1), np.float32)
        shading = _sample_gain_field(rng, size, 2, 0.06)
        images.append(_convert_to_image(np.asarray(scene) * channel_gains * shading + noise))
    return images


def generate_dataset(settings: SyntheticSettings, archive: Path) -> None:
    """Write a zip with one directory of JPEG files per class to `archive`."""
    labels = [label for label in LESION_RENDERERS for _ in range(settings.leaves_per_class)]

    def render_leaf_files(leaf_index: int) -> dict[str, bytes]:
        rng = np.random.default_rng([settings.seed, leaf_index])
        label = labels[leaf_index]
        images = render_leaf_images(label, settings.shots_per_leaf, settings.size, rng)
        files = {}
        for frame_number, image in enumerate(images, leaf_index * settings.shots_per_leaf + 1):
            image.save(stream := BytesIO(), "JPEG", quality=90)
            files[f"{label}/IMG_{frame_number:04}.jpg"] = stream.getvalue()
        return files

    with zipfile.ZipFile(archive, "w") as zip_file:
        files_per_leaf = map_in_threads(render_leaf_files, range(len(labels)))
        for files in track_progress("Generating synthetic leaves", len(labels), files_per_leaf):
            for path, data in files.items():
                # ZipInfo's default timestamp is constant, so the archive is reproducible.
                zip_file.writestr(zipfile.ZipInfo(path), data)


def _sample_gain_field(rng: Generator, size: int, grid_size: int, std: float) -> np.ndarray:
    """Return a smooth (size, size, 1) gain with mean 1, upsampled from Gaussian noise."""
    grid = Image.fromarray(rng.normal(1, std, (grid_size, grid_size)).astype(np.float32))
    return np.asarray(grid.resize((size, size), Image.Resampling.BICUBIC))[..., None]


def _convert_to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
