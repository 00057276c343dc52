"""The ES-ShuffleNetV2 paper's three image perturbations, and six that are common in the field.

Callers pass the image's index in the decoded array as `seed`, so every model is scored on the same
perturbed images.
"""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageEnhance
from pydantic import Field, field_validator

from ..base.settings import Settings

PerturbationFunction = Callable[[np.ndarray, int], np.ndarray]  # (image, seed) -> perturbed image


class RobustnessSettings(Settings):
    noise: float = Field(10, gt=0, le=255)
    blur: int = Field(5, ge=3, le=31)
    brightness_contrast: float = Field(1.2, gt=0, le=10)
    curves: bool = False

    @field_validator("blur")
    @classmethod
    def _validate_kernel_size(cls, kernel_size: int) -> int:
        if kernel_size % 2 == 0:
            raise ValueError("must be odd")
        return kernel_size

    def build_perturbations(self) -> dict[str, PerturbationFunction]:
        """Return the paper's three perturbations by name, at their configured strengths."""
        return {
            name: PERTURBATIONS[name].bind_strength(strength)
            for name, strength in self.get_strengths().items()
        }

    def get_strengths(self) -> dict[str, float]:
        return self.model_dump(exclude={"curves"})


def apply_gaussian_noise(image: np.ndarray, seed: int, std: float) -> np.ndarray:
    noise = np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return np.asarray((image + std * noise).round().clip(0, 255), np.uint8)


def apply_gaussian_blur(image: np.ndarray, seed: int, kernel_size: int) -> np.ndarray:
    sigma = 0.15 * kernel_size + 0.35  # The default that torchvision and OpenCV document.
    return cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma)


def apply_brightness_contrast(image: np.ndarray, seed: int, factor: float) -> np.ndarray:
    """Scale the brightness and then the contrast by `factor`, as torchvision defines them."""
    brightened_image = ImageEnhance.Brightness(Image.fromarray(image)).enhance(factor)
    return np.asarray(ImageEnhance.Contrast(brightened_image).enhance(factor))


def apply_jpeg_compression(image: np.ndarray, seed: int, quality: int) -> np.ndarray:
    Image.fromarray(image).save(buffer := BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def apply_motion_blur(image: np.ndarray, seed: int, kernel_size: int) -> np.ndarray:
    """Convolve `image` with a line of `kernel_size` pixels in a random direction."""
    radius = kernel_size // 2
    x, y = (_sample_unit_vector(seed) * radius).round().astype(int).tolist()
    kernel = np.zeros((kernel_size, kernel_size), np.float32)
    cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), (1,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def apply_darkening(image: np.ndarray, seed: int, factor: float) -> np.ndarray:
    return _scale_intensity(image, factor)


def apply_color_cast(image: np.ndarray, seed: int, fraction: float) -> np.ndarray:
    """Raise red and lower blue by `fraction` if `seed` is even, and the reverse if it is odd."""
    return _scale_intensity(image, 1 + fraction * (-1) ** (seed % 2) * np.array([1, 0, -1]))


def apply_shadow(image: np.ndarray, seed: int, factor: float) -> np.ndarray:
    """Scale the intensity of a random half of `image` by `factor`, with a hard edge."""
    normal_x, normal_y = _sample_unit_vector(seed)
    offsets = np.arange(len(image)) - (len(image) - 1) / 2
    shadow_mask = normal_x * offsets + normal_y * offsets[:, None] > 0
    return np.where(shadow_mask[..., None], _scale_intensity(image, factor), image)


def apply_occlusion(image: np.ndarray, seed: int, area_fraction: float) -> np.ndarray:
    """Replace `area_fraction` of `image` with a gray square at a random position."""
    size = round(len(image) * area_fraction**0.5)
    top, left = (np.random.default_rng(seed).random(2) * (len(image) - size)).astype(int)
    occluded_image = image.copy()
    occluded_image[top : top + size, left : left + size] = 128
    return occluded_image


def _sample_unit_vector(seed: int) -> np.ndarray:
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def _scale_intensity(image: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    return np.asarray((image * np.float32(factor)).round().clip(0, 255), np.uint8)


@dataclass(frozen=True)
class PerturbationSpec:
    title: str
    function: Callable[[np.ndarray, int, Any], np.ndarray]  # (image, seed, strength) -> image
    strengths: tuple[float, ...]  # In order of increasing severity.
    similar_transforms: tuple[str, ...]  # The albumentations transforms with a similar effect.

    def bind_strength(self, strength: float) -> PerturbationFunction:
        return lambda image, seed: self.function(image, seed, strength)


EXPOSURE_TRANSFORMS = (
    "ColorJitter",
    "RandomBrightnessContrast",
    "RandomGamma",
    "MultiplicativeNoise",
)
# The keys are stored in robustness.json.
PERTURBATIONS = {
    "noise": PerturbationSpec(
        "Gaussian noise, std. dev. (0–255)",
        apply_gaussian_noise,
        (5, 10, 20, 30, 45),
        ("GaussNoise", "ISONoise", "AdditiveNoise", "ShotNoise"),
    ),
    "blur": PerturbationSpec(
        "Gaussian blur, width in pixels",
        apply_gaussian_blur,
        (3, 5, 9, 15, 23),
        ("GaussianBlur", "Blur", "Defocus", "AdvancedBlur", "MedianBlur"),
    ),
    "brightness_contrast": PerturbationSpec(
        "Brightness and contrast, factor",
        apply_brightness_contrast,
        (1.1, 1.2, 1.4, 1.6, 2),
        EXPOSURE_TRANSFORMS,
    ),
    "jpeg": PerturbationSpec(
        "JPEG compression, quality",
        apply_jpeg_compression,
        (60, 40, 20, 10, 5),
        ("ImageCompression",),
    ),
    "motion_blur": PerturbationSpec(
        "Motion blur, length in pixels",
        apply_motion_blur,
        (3, 7, 11, 17, 25),
        ("MotionBlur",),
    ),
    "darkness": PerturbationSpec(
        "Darkness, brightness factor",
        apply_darkening,
        (0.8, 0.6, 0.4, 0.25, 0.15),
        EXPOSURE_TRANSFORMS,
    ),
    "colour_cast": PerturbationSpec(
        "Color cast, red and blue shift",
        apply_color_cast,
        (0.03, 0.06, 0.1, 0.2, 0.3),
        ("RGBShift", "PlanckianJitter", "HueSaturationValue", "FancyPCA"),
    ),
    "shadow": PerturbationSpec(
        "Shadow, brightness factor",
        apply_shadow,
        (0.8, 0.65, 0.5, 0.35, 0.2),
        ("RandomShadow", "PlasmaShadow", "Illumination"),
    ),
    "occlusion": PerturbationSpec(
        "Occlusion, fraction of the photo",
        apply_occlusion,
        (0.02, 0.05, 0.1, 0.2, 0.35),
        ("CoarseDropout", "Erasing", "GridDropout", "XYMasking"),
    ),
}
