"""Attribution heatmaps, on synthetic leaves with one lesion at a known position."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from pipeline import Predictor
from pipeline.dataset.ingest.synthetic import render_leaf_images
from pipeline.inference.cam import ClassActivationMapper
from pipeline.inference.explainers import create_explainer
from pipeline.records.split import ImageSubset
from pipeline.training.trial import run_trial
from tests.support.exporting import export_model
from tests.support.factories import encode_image, make_random_image, make_tiny_plan, write_files
from tests.support.processes import run_leafproof
from tests.unit.models.test_families import ES_SHUFFLENETV2

IMAGE_SIZE_PIXELS = 160
LESION_RADIUS_PIXELS = 9
CAM_CELL_SIZE_PIXELS = 32
MODEL_ENTRIES = {
    "sprout": {"family": "sprout", "blocks": [0, 0, 0], "learning_rate": 0.008},
    "v2plantnet": {"family": "v2plantnet", "blocks": [0, 0, 0], "weight_l2": 0, "activity_l1": 0},
    "shufflenetv2": (
        ES_SHUFFLENETV2 | {"blocks": [0, 0, 0], "optimizer": "adamw", "learning_rate": 0.001}
    ),
    "standard": {"family": "standard", "network": "test_resnet", "pretrained": False},
}


class LesionDataset(NamedTuple):
    subset: ImageSubset  # Image 2i is leaf i without its lesion, and image 2i + 1 is with it.
    lesion_positions: list[tuple[int, int]]  # (x, y) per leaf.


@pytest.fixture(scope="module")
def lesion_dataset(tmp_path_factory):
    rng, images, lesion_positions = np.random.default_rng(0), [], []
    radius = LESION_RADIUS_PIXELS
    while len(lesion_positions) < 110:
        [image] = render_leaf_images("healthy", 1, IMAGE_SIZE_PIXELS, rng)
        (x, y), distractor_position = rng.integers(radius, IMAGE_SIZE_PIXELS - radius, (2, 2))
        red, green, blue = image.getpixel((x, y))
        if green > max(red, blue) + 35 and np.hypot(*(distractor_position - (x, y))) > 70:
            # Even an untrained network responds to salient spots, so both classes get a distractor.
            ImageDraw.Draw(image).circle(tuple(distractor_position), radius, fill=(40, 120, 255))
            images.append(np.asarray(image))
            ImageDraw.Draw(image).circle((x, y), radius, fill=(205, 105, 30))
            images.append(np.asarray(image))
            lesion_positions.append((x, y))
    np.save(images_path := tmp_path_factory.mktemp("lesions") / "images.npy", images)
    indices = np.arange(len(images))
    return LesionDataset(
        ImageSubset(images_path, indices, indices % 2, indices // 2), lesion_positions
    )


def train_lesion_classifier(make_trial, dataset, family):
    """Return the trained model and its trial. The last 30 leaves of `dataset` are held out."""
    plan = make_tiny_plan(**MODEL_ENTRIES[family] | {"size": IMAGE_SIZE_PIXELS, "epochs": 6})
    train, val = dataset.subset.select(np.arange(140)), dataset.subset.select(np.arange(140, 160))
    trial = replace(make_trial(plan), train=train, val=val)
    return run_trial(trial).model, trial


def compute_localization_rate(explainer, dataset, leaf_count=30):
    """Return the fraction of the last `leaf_count` leaves whose heatmap peaks at the lesion.

    The tolerance is the lesion's radius plus one cell of a class activation map.
    """
    is_localized = []
    for leaf_index, (lesion_x, lesion_y) in list(enumerate(dataset.lesion_positions))[-leaf_count:]:
        heatmap = explainer(dataset.subset.get_image(2 * leaf_index + 1), 1).astype(np.float32)
        upsampled = np.asarray(
            Image.fromarray(heatmap).resize((IMAGE_SIZE_PIXELS,) * 2, Image.Resampling.BICUBIC)
        )
        peak_y, peak_x = np.argwhere(upsampled == upsampled.max()).mean(0)
        distance = np.hypot(peak_x - lesion_x, peak_y - lesion_y)
        is_localized.append(distance < LESION_RADIUS_PIXELS + CAM_CELL_SIZE_PIXELS)
    return np.mean(is_localized)


@pytest.mark.slow
@pytest.mark.parametrize("family", MODEL_ENTRIES)
def test_cam_localizes_lesions_with_trained_but_not_random_weights(
    make_trial, lesion_dataset, tmp_path, family
):
    model, trial = train_lesion_classifier(make_trial, lesion_dataset, family)
    export_model(model, trial, tmp_path)
    for filename in ("model.onnx", "model.int8.onnx"):
        mapper = ClassActivationMapper(Predictor(tmp_path / filename))
        assert compute_localization_rate(mapper.compute_heatmap, lesion_dataset) >= 0.75
    untrained_rates = []
    for seed in range(3):
        torch.manual_seed(seed)
        model_path = export_model(trial.plan.network.build(2), trial, tmp_path)
        mapper = ClassActivationMapper(Predictor(model_path))
        untrained_rates.append(compute_localization_rate(mapper.compute_heatmap, lesion_dataset))
    assert np.mean(untrained_rates) < 0.45


@pytest.mark.slow
def test_lime_and_shap_localize_lesions(make_trial, lesion_dataset, tmp_path):
    model, trial = train_lesion_classifier(make_trial, lesion_dataset, "sprout")
    predictor = Predictor(export_model(model, trial, tmp_path))
    for method in ("lime", "shap"):
        explainer = create_explainer(predictor, method)
        assert compute_localization_rate(explainer, lesion_dataset, leaf_count=2) == 1


@pytest.mark.parametrize("family", ["sprout", "v2plantnet"])
def test_cam_matches_autograd_gradient_times_activation(make_trial, tmp_path, family):
    trial = make_trial(make_tiny_plan(family=family, blocks=[0, 0, 0], size=48, epochs=2))
    model, image = run_trial(trial).model, trial.val.get_image(0)
    predictor, hook_outputs = Predictor(export_model(model, trial, tmp_path)), []
    last_layer = model.head[0] if family == "sprout" else model.stages
    last_layer.register_forward_hook(lambda layer, inputs, output: hook_outputs.append(output))
    [logits] = model(torch.tensor(image[None]))
    [feature_maps] = hook_outputs
    [gradient] = torch.autograd.grad(logits[1] - logits.mean(), feature_maps)
    channel_means = feature_maps.mean((2, 3), keepdim=True)
    mean_gradient = gradient.mean((2, 3), keepdim=True)
    attributions = gradient * (feature_maps - channel_means) + mean_gradient * channel_means
    if family == "v2plantnet":  # With a mean pool, this reduces to standard Grad-CAM.
        torch.testing.assert_close(attributions, mean_gradient * feature_maps)
    expected = attributions.sum((0, 1)).detach().numpy() / predictor.card.rule.temperature
    heatmap = ClassActivationMapper(predictor).compute_heatmap(image, 1)
    assert heatmap == pytest.approx(expected, abs=0.1 * float(np.abs(expected).max()))


def test_explain_command_preserves_aspect_ratio_and_overwrites_no_file(make_trial, tmp_path):
    trial = make_trial(make_tiny_plan())
    export_model(run_trial(trial).model, trial, tmp_path)
    wide_jpeg = encode_image(make_random_image(0).resize((200, 100)))
    write_files(tmp_path, {"a/leaf.jpg": wide_jpeg, "b/leaf.jpg": wide_jpeg, "b/bad.jpg": b"text"})
    result = run_leafproof(tmp_path, "explain", "model.int8.onnx", "a", "b", ok=False)
    assert result.stderr == "Cannot read b/bad.jpg: not an image in a known format.\n"
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "explanations").iterdir()}
    assert sizes == {"leaf.cam.jpg": (1024, 256), "leaf.cam-2.jpg": (1024, 256)}
    assert result.stdout.splitlines()[1].startswith("explanations/leaf.cam-2.jpg: ")
