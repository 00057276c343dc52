"""The acceptance criteria for an int8 file."""

import pytest

from pipeline.records.export import ExportRecord


@pytest.mark.parametrize(
    "degraded_scores",
    [{}, {"int8_accuracy": 0.89}, {"int8_agreement": 0.97}, {"int8_sure_agreement": 0.9}],
)
def test_int8_is_acceptable_only_if_all_scores_meet_thresholds(degraded_scores):
    scores = {"int8_accuracy": 0.897, "int8_agreement": 0.99, "int8_sure_agreement": 0.97}
    scores |= degraded_scores
    record = ExportRecord(
        rejection_rate=0.1, parameters=1, macs=1, activations=1, accuracy=0.9, **scores
    )
    assert record.is_int8_acceptable == (not degraded_scores)
