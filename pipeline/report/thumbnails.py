"""Renders the report's JPEG images: sample groups, and example predictions with heatmaps."""

import io
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..inference.heatmap import render_heatmap_overlay
from ..io.images import resize_image
from ..records.evaluation import EvaluationRecord
from ..records.split import ImageSubset, Split
from ..records.split_summary import SplitSummary

MAX_SAMPLE_GROUPS = 8
MAX_THUMBNAILS_PER_GROUP = 12
THUMBNAIL_SIZE_PIXELS = 96
EXAMPLE_SIZE_PIXELS = (144, 144)


class Thumbnail(NamedTuple):
    path: str
    jpeg: bytes


@dataclass(frozen=True)
class SampleGroup:
    label: str
    split_name: str
    image_count: int
    thumbnails: list[Thumbnail]


@dataclass(frozen=True)
class ExamplePrediction:
    path: str
    jpeg: bytes  # The image beside its heatmap overlay.
    true_label: str
    predicted_label: str
    confidence: float
    sure: bool

    @property
    def is_correct(self) -> bool:
        return self.predicted_label == self.true_label


def render_sample_groups(
    split: Split, summary: SplitSummary, images: np.ndarray
) -> list[SampleGroup]:
    """Render a seeded sample of the multi-image groups, so that a reader can check the grouping.

    `images` is the decoded array.
    """
    members_by_group = defaultdict(list)
    for index, group in enumerate(split.groups):
        members_by_group[group].append(index)
    candidates = [members for members in members_by_group.values() if len(members) > 1]
    permutation = np.random.default_rng(0).permutation(len(candidates))
    sample_groups = []
    for candidate_index in sorted(permutation[:MAX_SAMPLE_GROUPS]):
        members = sorted(candidates[candidate_index], key=summary.leaves.__getitem__)
        thumbnails = [
            Thumbnail(summary.paths[index], _render_thumbnail(images[split.indices[index]]))
            for index in members[:MAX_THUMBNAILS_PER_GROUP]
        ]
        label, split_name = split.classes[split.labels[members[0]]], split.split_names[members[0]]
        sample_groups.append(SampleGroup(label, split_name, len(members), thumbnails))
    return sample_groups


def render_example_predictions(
    evaluation: EvaluationRecord, split: Split, summary: SplitSummary, test_subset: ImageSubset
) -> list[ExamplePrediction]:
    """Render the heatmap overlay of each test image in `evaluation.examples`."""
    paths_by_index = dict(zip(split.indices, summary.paths, strict=True))
    predictions = []
    for example in evaluation.examples:
        overlay = render_heatmap_overlay(
            test_subset.get_image(example.index), np.array(example.heatmap), EXAMPLE_SIZE_PIXELS
        )
        predictions.append(
            ExamplePrediction(
                path=paths_by_index[test_subset.indices[example.index]],
                jpeg=_encode_jpeg(overlay),
                true_label=split.classes[test_subset.labels[example.index]],
                predicted_label=split.classes[evaluation.predictions[example.index]],
                confidence=evaluation.confidences[example.index],
                sure=evaluation.sure[example.index],
            )
        )
    return predictions


def _render_thumbnail(pixels: np.ndarray) -> bytes:
    return _encode_jpeg(Image.fromarray(resize_image(pixels, THUMBNAIL_SIZE_PIXELS)))


def _encode_jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return buffer.getvalue()
