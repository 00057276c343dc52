import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.evaluation.significance import (
    adjust_holm,
    compute_p_value,
    estimate_accuracy_difference,
)


@given(seed=st.integers(0, 10**6))
def test_p_value_matches_scipy_exact_permutation_test(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(8), rng.integers(1, 6, 8))
    correct_a, correct_b = rng.random((2, len(groups))) < [[0.9], [0.6]]
    expected = stats.permutation_test(
        [np.bincount(groups, correct) for correct in (correct_a, correct_b)],
        lambda counts_a, counts_b, axis: (counts_a - counts_b).sum(axis),
        permutation_type="samples",
    )
    assert compute_p_value(correct_a, correct_b, groups) == pytest.approx(expected.pvalue, abs=0.02)


def test_equal_difference_is_significant_only_if_spread_over_groups():
    groups, all_correct = np.arange(400) // 20, np.ones(400, bool)
    errors_in_one_group, errors_in_all_groups = groups > 0, np.arange(400) % 20 > 0
    for correct in (errors_in_one_group, errors_in_all_groups):
        assert estimate_accuracy_difference(all_correct, correct, groups).value == 0.05
    assert compute_p_value(all_correct, all_correct, groups) == 1
    assert compute_p_value(all_correct, errors_in_one_group, groups) == 1
    assert compute_p_value(all_correct, errors_in_all_groups, groups) < 0.001


def test_adjust_holm_returns_adjusted_p_values_in_input_order():
    assert adjust_holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert adjust_holm([]) == []
