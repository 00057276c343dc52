"""Augmentation policies."""

import numpy as np
import pytest

from pipeline.base.errors import UserError
from pipeline.training.augmentation import Augmenter, validate_policy
from tests.support.factories import make_random_image, read_preset

POLICIES = read_preset("demo")["augment"]


@pytest.mark.parametrize("policy_name", POLICIES)
def test_policy_is_deterministic_per_seed_and_varies_between_seeds(policy_name):
    augmenter = Augmenter(validate_policy(policy_name, POLICIES[policy_name], 48))
    image = np.asarray(make_random_image(0))
    variants = [augmenter(image, (0, seed)).tobytes() for seed in range(20)]
    reversed_variants = [augmenter(image, (0, seed)).tobytes() for seed in reversed(range(20))]
    assert variants == reversed_variants[::-1]
    assert len(set(variants)) >= 15


def test_nested_crop_is_deterministic_and_preserves_shape():
    steps = [
        {"OneOf": {"transforms": ["VerticalFlip", {"RandomCrop": {"height": 20, "width": 30}}]}}
    ]
    augmenter = Augmenter(validate_policy("custom", steps, 48))
    image = np.asarray(make_random_image(0))
    variants = [augmenter(image, (seed,)) for seed in range(12)]
    assert {variant.shape for variant in variants} == {image.shape}
    for seed, variant in enumerate(variants):
        assert np.array_equal(variant, augmenter(image, (seed,)))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("Blur", "augment.custom must be a list of steps, .* got 'Blur'"),
        ([7], "step of augment.custom must have the form .* got 7"),
        (["Blurr"], "must name an albumentations transform, got 'Blurr'. Did you mean Blur"),
        ([{"Blur": {"p": 2}}], "augment.custom.Blur has an invalid argument: p=2: .* to 1"),
        (["Normalize"], r"Normalize must return a uint8 RGB image, got float32 of shape \(48, "),
    ],
)
def test_validate_policy_reports_invalid_value(steps, message):
    with pytest.raises(UserError, match=message):
        validate_policy("custom", steps, 48)
