"""The selection of the report's example images."""

import numpy as np

from pipeline.evaluation.onnx_scores import select_examples
from pipeline.records.split import ImageSubset


def test_select_examples_returns_top_error_per_group_and_one_correct_prediction_per_class():
    positive_probabilities = np.array([0.6, 0.9, 0.8, 0.7, 0.1, 0.9, 0.8])
    labels, groups = np.array([0, 0, 0, 0, 0, 1, 1]), np.array([0, 1, 1, 2, 3, 4, 5])
    test = ImageSubset(None, np.arange(7), labels, groups)
    indices = select_examples(np.c_[1 - positive_probabilities, positive_probabilities], test)
    assert indices[:3] == [1, 3, 0]
    assert sorted(indices[3:]) in ([4, 5], [4, 6])
