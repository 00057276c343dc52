"""Measures background bias with a classifier that sees only the border pixels of each image."""

from typing import NamedTuple

import numpy as np
from scipy.stats import binom
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import precision_recall_fscore_support

from ...records.split import ImageSubset
from ...records.split_summary import BackgroundBias

MAX_IMAGES_PER_SUBSET = 10_000  # More images would take longer without changing the result.
SIGNIFICANCE_LEVEL = 0.01
MIN_ACCURACY_ABOVE_CHANCE = 0.1  # A smaller effect is not reported, even if it is significant.


class _BorderSamples(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray


def measure_background_bias(
    train: ImageSubset, held_out: list[ImageSubset], classes: list[str]
) -> BackgroundBias:
    """Fit the classifier on `train`, and score it on the `held_out` subsets together."""
    train_samples, held_out_samples = _sample_borders([train]), _sample_borders(held_out)
    forest = ExtraTreesClassifier(60, min_samples_leaf=3, class_weight="balanced", random_state=0)
    forest.fit(train_samples.features, train_samples.labels)
    predictions = forest.predict(held_out_samples.features)
    present_labels = np.unique(held_out_samples.labels)
    precision, recall, _, _ = precision_recall_fscore_support(
        held_out_samples.labels, predictions, labels=present_labels, average=None, zero_division=0
    )
    chance = 1 / len(classes)
    accuracy = float(recall.mean())
    # Images of one leaf have the same background, so each group is one trial of the binomial test.
    group_count = len(np.unique(held_out_samples.groups))
    p_value = binom.sf(accuracy * group_count - 1, group_count, chance)
    significant = accuracy >= chance + MIN_ACCURACY_ABOVE_CHANCE and p_value < SIGNIFICANCE_LEVEL
    class_names = [classes[label] for label in present_labels]
    is_biased = np.minimum(recall, precision) >= (1 + chance) / 2  # The midpoint of chance and 1.
    return BackgroundBias(
        accuracy=accuracy,
        chance=chance,
        significant=bool(significant),
        recall=dict(zip(class_names, recall.tolist(), strict=True)),
        precision=dict(zip(class_names, precision.tolist(), strict=True)),
        biased_classes=np.array(class_names)[is_biased].tolist() if significant else [],
    )


def _sample_borders(subsets: list[ImageSubset]) -> _BorderSamples:
    samples = [
        (subset, index)
        for subset in subsets
        for index in range(0, len(subset), len(subset) // MAX_IMAGES_PER_SUBSET + 1)
    ]
    return _BorderSamples(
        np.array([_extract_border_features(subset.get_image(index)) for subset, index in samples]),
        np.array([subset.labels[index] for subset, index in samples]),
        np.array([subset.groups[index] for subset, index in samples]),
    )


def _extract_border_features(image: np.ndarray) -> np.ndarray:
    """Return quantiles and mean absolute gradients of the border's brightness and chroma."""
    edges = [image[0], image[:, -1], image[-1, ::-1], image[::-1, 0]]
    border = np.concatenate(edges).astype(float)
    red, green, blue = border.T
    channels = np.c_[border.mean(axis=1), red - green, blue - green]
    quantile_indices = np.linspace(0.05 * len(border), 0.95 * len(border), 7).astype(int)
    quantiles = np.sort(channels, axis=0)[quantile_indices]
    return np.append(quantiles, np.abs(np.diff(channels, axis=0)).mean(axis=0))
