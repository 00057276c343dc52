"""The t-SNE embedding of very small test splits."""

import numpy as np
import pytest

from pipeline.evaluation.embedding import compute_embedding


@pytest.mark.parametrize(("distinct_count", "expected_point_count"), [(1, 0), (5, 5)])
def test_embedding_of_five_images_requires_distinct_features(distinct_count, expected_point_count):
    features = np.eye(5, dtype=np.float32)[np.arange(5) % distinct_count]
    assert len(compute_embedding(features, np.zeros(5, int))) == expected_point_count
