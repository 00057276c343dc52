"""Temperature scaling, for the selection of the best epoch and for calibration on export."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

ROUNDING_TOLERANCE_ULPS = 16


class TemperatureFit(NamedTuple):
    temperature: float
    loss: float


def find_best_temperature(
    logits: Tensor, labels: Tensor, candidates: Sequence[float], label_smoothing: float = 0.0
) -> TemperatureFit:
    """Return the candidate that minimizes the cross-entropy of `logits / temperature`.

    `candidates` must be sorted. The loss is unimodal in the temperature, so bisection finds its
    minimum. It is computed in the dtype of `logits`.
    """

    @cache
    def compute_loss(index: int) -> float:
        scaled_logits = logits / candidates[index]
        return cross_entropy(scaled_logits, labels, label_smoothing=label_smoothing).item()

    def is_non_decreasing(index: int) -> bool:
        return compute_loss(index) <= compute_loss(index + 1)

    start = bisect_left(range(len(candidates) - 1), True, key=is_non_decreasing)
    # Where the loss is nearly flat, as for a model at chance level, rounding creates local minima.
    # Scanning the neighbors within the rounding error gives the same loss as an exhaustive search.
    tolerance = ROUNDING_TOLERANCE_ULPS * torch.finfo(logits.dtype).eps * (1 + compute_loss(start))
    max_loss = compute_loss(start) + tolerance
    indices = [start]
    for neighbors in (reversed(range(start)), range(start + 1, len(candidates))):
        indices += takewhile(lambda index: compute_loss(index) <= max_loss, neighbors)
    best_index = min(indices, key=compute_loss)
    return TemperatureFit(candidates[best_index], compute_loss(best_index))
