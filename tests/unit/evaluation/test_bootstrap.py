"""The width and coverage of the accuracy's confidence interval."""

import numpy as np
import pytest

from pipeline.evaluation.bootstrap import estimate_accuracy


def test_interval_width_depends_on_group_count_not_image_count():
    correct = np.repeat(np.arange(50) < 40, 10)
    by_leaf = estimate_accuracy(correct, np.repeat(np.arange(50), 10))
    by_image = estimate_accuracy(correct, np.arange(500))
    assert by_leaf.value == by_image.value == 0.8
    assert by_leaf.high - by_leaf.low == pytest.approx(2 * 1.96 * (0.16 / 50) ** 0.5, rel=0.15)
    assert by_image.high - by_image.low == pytest.approx(2 * 1.96 * (0.16 / 500) ** 0.5, rel=0.15)


def test_interval_has_about_95_percent_coverage():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(50), 6)
    covered_count = 0
    for _ in range(200):
        # Each group's accuracy is sampled from a beta distribution with mean 0.8.
        correct = rng.random(300) < rng.beta(2, 0.5, 50)[groups]
        estimate = estimate_accuracy(correct, groups)
        covered_count += estimate.low <= 0.8 <= estimate.high
    assert 180 <= covered_count <= 198


def test_interval_keeps_coverage_with_few_mostly_error_free_groups():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(7), 20)
    covered_count = 0
    for _ in range(200):
        correct = rng.random(140) < rng.beta(1.35, 0.15, 7)[groups]  # The mean accuracy is 0.9.
        estimate = estimate_accuracy(correct, groups)
        covered_count += estimate.low <= 0.9 <= estimate.high
    assert covered_count >= 186


def test_perfect_accuracy_gets_wilson_interval():
    estimate = estimate_accuracy(np.ones(20, bool), np.arange(20))
    assert (estimate.low, estimate.value, estimate.high) == pytest.approx((0.839, 1, 1), abs=1e-3)
