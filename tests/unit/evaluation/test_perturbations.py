"""The image perturbations of the robustness stage."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional

from pipeline.evaluation.perturbations import PERTURBATIONS, RobustnessSettings
from pipeline.training.augmentation import TRANSFORMS
from tests.support.factories import make_random_image


def test_default_blur_and_brightness_contrast_match_torchvision():
    image = np.asarray(make_random_image(0, 64))
    tensor = torch.tensor(image).permute(2, 0, 1)
    perturbations = RobustnessSettings().build_perturbations()
    expected_tensors = {
        "blur": functional.gaussian_blur(tensor, [5, 5]),
        "brightness_contrast": functional.adjust_contrast(
            functional.adjust_brightness(tensor, 1.2), 1.2
        ),
    }
    for name, expected_tensor in expected_tensors.items():
        expected = expected_tensor.permute(1, 2, 0).numpy().astype(int)
        assert np.abs(perturbations[name](image, 0) - expected).max() <= 2


def test_default_noise_has_std_10_and_depends_only_on_seed():
    apply_noise = RobustnessSettings().build_perturbations()["noise"]
    gray_image = np.full((64, 64, 3), 128, np.uint8)
    assert apply_noise(gray_image, 7).std() == pytest.approx(10, rel=0.03)
    assert np.array_equal(apply_noise(gray_image, 7), apply_noise(gray_image, 7))
    assert not np.array_equal(apply_noise(gray_image, 7), apply_noise(gray_image, 8))


@pytest.mark.parametrize("spec", PERTURBATIONS.values(), ids=PERTURBATIONS)
def test_perturbation_is_deterministic_and_monotonic_in_strength(spec):
    image = np.asarray(make_random_image(0, 96))
    outputs = [spec.bind_strength(strength)(image, 3) for strength in spec.strengths]
    assert {(output.shape, output.dtype) for output in outputs} == {(image.shape, image.dtype)}
    assert np.array_equal(outputs[0], spec.bind_strength(spec.strengths[0])(image, 3))
    mean_differences = [np.abs(output.astype(int) - image).mean() for output in outputs]
    assert (np.diff([0, *mean_differences]) > 0).all()
    assert set(spec.similar_transforms) <= TRANSFORMS.keys()
