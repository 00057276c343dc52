"""Detection of augmented variants, on synthetic images."""

from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy.cluster.hierarchy import DisjointSet

from pipeline.dataset.grouping import find_duplicates

BILINEAR = Image.Resampling.BILINEAR
DISTRACTOR_COUNT = 6


@cache
def render_texture(seed, size=(192, 192)):
    """Render green fractal noise, so that all seeds have the same statistics."""
    rng = np.random.default_rng(seed)
    octaves = [
        cv2.resize(
            rng.normal(0, 14, (size[1] // period, size[0] // period)),
            size,
            interpolation=cv2.INTER_CUBIC,
        )
        for period in (4, 8, 16, 32)
    ]
    levels = sum(octaves)[..., None] + (90, 130, 70)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def rotate_with_mirrored_corners(image, angle_degrees):
    matrix = cv2.getRotationMatrix2D((image.width / 2, image.height / 2), angle_degrees, 1)
    pixels = cv2.warpAffine(np.asarray(image), matrix, image.size, borderMode=cv2.BORDER_REFLECT)
    return Image.fromarray(pixels)


def add_noise(image):
    noise = np.random.default_rng(0).normal(0, 15, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


AUGMENTATIONS = {
    "black corners": lambda image: image.rotate(33, BILINEAR),
    "white corners": lambda image: image.rotate(200, BILINEAR, expand=True, fillcolor="white"),
    "mirrored corners": lambda image: rotate_with_mirrored_corners(image, 115),
    "mirrored": lambda image: ImageOps.mirror(image.rotate(-50, BILINEAR)),
    "cropped": lambda image: image.rotate(20, BILINEAR).crop((30, 10, 186, 166)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.35),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.55),
    "gamma": lambda image: image.point(lambda level: round(255 * (level / 255) ** 0.6)),
    "noisy": lambda image: add_noise(image.rotate(70, BILINEAR)),
    "blurred": lambda image: image.rotate(160, BILINEAR).filter(ImageFilter.GaussianBlur(1.2)),
}


def find_duplicate_sets(images, size=128, labels=None):
    pixels = np.stack([image.resize((size, size), BILINEAR) for image in images])
    pairs = find_duplicates(pixels, labels).tolist()
    duplicate_sets = DisjointSet(range(len(images)))
    assert all(duplicate_sets.merge(*pair) for pair in pairs), "the pairs contain a cycle"
    return {frozenset(indices) for indices in duplicate_sets.subsets() if len(indices) > 1}


def render_distractors():
    return [render_texture(100 + index) for index in range(DISTRACTOR_COUNT)]


@pytest.mark.parametrize("size", [32, 100, 256, pytest.param(1024, marks=pytest.mark.slow)])
def test_each_variant_matches_only_its_original(size):
    count = len(AUGMENTATIONS)
    originals = [render_texture(seed) for seed in range(count)]
    variants = [
        augment(image) for augment, image in zip(AUGMENTATIONS.values(), originals, strict=True)
    ]
    expected = {frozenset({index, count + index}) for index in range(count)}
    assert find_duplicate_sets(originals + variants, size) == expected


def test_variants_form_one_set_without_their_original():
    variants = [augment(render_texture(0)) for augment in AUGMENTATIONS.values()]
    assert find_duplicate_sets(variants + render_distractors()) == {frozenset(range(len(variants)))}


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 50),
    size=st.sampled_from([(192, 192), (256, 192), (192, 256)]),
    angle_degrees=st.integers(0, 359),
    expand=st.booleans(),
    gain=st.floats(0.7, 1.3),
)
def test_any_rotation_and_gain_is_detected(seed, size, angle_degrees, expand, gain):
    original = render_texture(seed, size)
    variant = ImageEnhance.Brightness(original.rotate(angle_degrees, BILINEAR, expand)).enhance(
        gain
    )
    assert find_duplicate_sets([original, variant, *render_distractors()]) == {frozenset({0, 1})}


def test_labels_limit_variants_but_not_copies():
    original = render_texture(0)
    images = [original, original.rotate(40, BILINEAR), ImageOps.mirror(original)]
    assert find_duplicate_sets(images, labels=np.array([0, 1, 2])) == {frozenset({0, 2})}
    assert find_duplicate_sets(images, labels=np.array([7, 7, 2])) == {frozenset({0, 1, 2})}


def test_different_textures_with_equal_corners_do_not_match():
    assert not find_duplicate_sets([render_texture(seed).rotate(45) for seed in range(30)])


@pytest.mark.parametrize("background", [render_texture(99), Image.new("RGB", (192, 192), "white")])
@pytest.mark.parametrize(("center", "radius"), [((96, 96), 70), ((96, 96), 24), ((140, 70), 24)])
def test_different_leaves_on_one_background_do_not_match(background, center, radius):
    mask = Image.fromarray(cv2.circle(np.zeros((192, 192), np.uint8), center, radius, 255, -1))
    images = [Image.composite(render_texture(seed), background, mask) for seed in range(6)]
    assert not find_duplicate_sets(images)


def test_rotated_image_with_additional_lesion_does_not_match():
    original = render_texture(0)
    with_lesion = Image.fromarray(cv2.circle(np.array(original), (110, 80), 7, (40, 20, 10), -1))
    assert not find_duplicate_sets([original, with_lesion.rotate(30, BILINEAR)])


def test_gradients_and_stripes_without_keypoints_do_not_match():
    ramps = [np.linspace(0, 255, 64), np.linspace(100, 140, 64), np.arange(64) % 8 * 30]
    images = [Image.fromarray(np.tile(ramp, (64, 1)).astype(np.uint8)) for ramp in ramps]
    assert not find_duplicate_sets([image.convert("RGB") for image in images])
