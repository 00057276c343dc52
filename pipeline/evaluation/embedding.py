"""A two-dimensional t-SNE embedding of a model's features."""

import numpy as np
from sklearn.manifold import TSNE

MAX_IMAGE_COUNT = 1500


def compute_embedding(features: np.ndarray, labels: np.ndarray) -> list[tuple[float, float, int]]:
    """Return (x, y, label) for a seeded sample of at most MAX_IMAGE_COUNT images."""
    indices = np.sort(np.random.default_rng(0).permutation(len(labels))[:MAX_IMAGE_COUNT])
    if len(np.unique(features[indices], axis=0)) < 4:
        return []  # There are too few images, or the model maps them to identical features.
    tsne = TSNE(perplexity=min(30, (len(indices) - 1) / 3), max_iter=500, random_state=0)
    x, y = tsne.fit_transform(features[indices]).astype(float).round(2).T.tolist()
    return list(zip(x, y, labels[indices].tolist(), strict=True))
