"""Keeps the previously recommended model in reports/history, and compares the current one to it."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.errors import UserError
from ..base.paths import REPORT_HISTORY, UNLABELED, ModelFiles
from ..base.serialization import hash_file, write_atomically
from ..evaluation.onnx_outputs import compute_onnx_outputs
from ..evaluation.significance import PairedComparison, compare_accuracy
from ..records.history import HISTORY, HistoryRecord, ModelSnapshot
from ..records.image_store import compute_checksum
from ..records.split import ImageSubset, Split
from ..records.split_summary import SplitSummary
from ..records.unlabeled import UnlabeledSet
from .formatting import format_paired_comparison, format_percent, format_quantity
from .results import ModelResult

HASH_LENGTH = 16  # Hexadecimal digits. Full hashes would triple the size of the record.


@dataclass(frozen=True)
class HistoryComparison:
    history: HistoryRecord
    previous: ModelSnapshot
    scores: PairedComparison | None  # Current against previous. None if no test image qualifies.
    seen_count: int  # Test images in a group that the previous model trained or validated on.
    new_class_count: int  # Other test images, of classes that the previous model lacks.

    def describe_scores(self) -> str:
        subject = f"the previously recommended model ({self.previous.name})"
        if not (scores := self.scores):
            return f"No test photo allows a fair comparison with {subject}."
        return (
            f"On the same {format_quantity(scores.image_count, 'test photo')}, "
            f"{self.history.current.name} now scores {format_percent(scores.accuracy.value)}, and "
            f"{subject} scores {format_percent(scores.baseline_accuracy.value)}. "
            f"{format_paired_comparison(scores)}"
        )


def load_history(
    model: ModelResult, split: Split, summary: SplitSummary, params: dict[str, Any]
) -> HistoryRecord:
    """Return the stored history, advanced to the recommended `model`. Nothing is written."""
    digests = [digest[:HASH_LENGTH] for digest in summary.digests]
    test_digests = np.array(digests)[np.equal(split.split_names, "test")].tolist()
    current = ModelSnapshot(
        name=model.name,
        weights_hash=hash_file(ModelFiles(model.name).weights)[:HASH_LENGTH],
        settings=_flatten_settings(params),
        classes=split.classes,
        digests=digests,
        path_hashes=[
            hashlib.sha256(path.encode()).hexdigest()[:HASH_LENGTH] for path in summary.paths
        ],
        labels=split.labels,
        split_names=split.split_names,
        predictions=dict(zip(test_digests, model.evaluation.predictions, strict=True)),
        unlabeled_checksums=_list_unlabeled_checksums(model),
    )
    if not HISTORY.exists():
        return HistoryRecord(current=current, previous=None)
    stored = HistoryRecord.load(HISTORY)
    is_same_model = stored.current.weights_hash == current.weights_hash
    previous = stored.previous if is_same_model else stored.current
    return HistoryRecord(current=current, previous=previous)


def _list_unlabeled_checksums(model: ModelResult) -> list[str]:
    # The results of 0.1.0 lack the record.
    if not (model.training.settings["teacher"] and UNLABELED.exists()):
        return []
    return list(UnlabeledSet.load(UNLABELED).indices_by_checksum)


def save_history(history: HistoryRecord) -> None:
    """The order of the writes keeps the directory consistent if the stage is interrupted."""
    write_atomically(history.current.onnx_path, ModelFiles(history.current.name).onnx.read_bytes())
    history.save(HISTORY)
    required = {snapshot.onnx_path for snapshot in (history.current, history.previous) if snapshot}
    for path in set(REPORT_HISTORY.glob("*.onnx")) - required:
        path.unlink()


def compare_with_previous(history: HistoryRecord, test: ImageSubset) -> HistoryComparison | None:
    """Score both models on the test images that neither saw, against the current labels.

    Any new predictions of the previous model are added to `history`.
    """
    current, previous = history.current, history.previous
    if previous is None:
        return None
    matches, is_test = match_images(current, previous), np.equal(current.split_names, "test")
    was_seen = np.array(
        [match is not None and previous.split_names[match] != "test" for match in matches]
    )
    was_seen = was_seen[is_test]
    if unlabeled_checksums := set(previous.unlabeled_checksums):
        was_seen |= [
            compute_checksum(test.get_image(index).tobytes()) in unlabeled_checksums
            for index in range(len(test))
        ]
    is_seen = np.isin(test.groups, test.groups[was_seen])
    class_mapping = _map_classes(current, previous, matches)
    is_comparable = ~is_seen & np.isin(test.labels, class_mapping)
    scores = None
    if len(subset := test.select(np.flatnonzero(is_comparable))):
        digests = np.array(current.digests)[is_test][is_comparable].tolist()
        _add_missing_predictions(previous, subset, digests)
        scores = compare_accuracy(
            subset.labels == [current.predictions[digest] for digest in digests],
            subset.labels == class_mapping[[previous.predictions[digest] for digest in digests]],
            subset.groups,
        )
    new_class_count = int(np.sum(~is_seen & ~is_comparable))
    return HistoryComparison(history, previous, scores, int(is_seen.sum()), new_class_count)


def match_images(current: ModelSnapshot, previous: ModelSnapshot) -> list[int | None]:
    """Return each current image's index in `previous`, or None if it is new.

    An image matches by content. If it was edited or saved again, it matches by path.
    """
    current_digests = set(current.digests)
    keys = list(enumerate(zip(previous.digests, previous.path_hashes, strict=True)))
    by_both = {key: index for index, key in keys}  # Distinguishes identical files.
    by_digest = {digest: index for index, (digest, _) in keys}
    by_path = {path: index for index, (digest, path) in keys if digest not in current_digests}
    return [
        by_both.get((digest, path), by_digest.get(digest, by_path.get(path)))
        for digest, path in zip(current.digests, current.path_hashes, strict=True)
    ]


def _map_classes(
    current: ModelSnapshot, previous: ModelSnapshot, matches: list[int | None]
) -> np.ndarray:
    """Return the current label of each previous class, or -1 if it was removed.

    A class that was renamed or merged gets the most frequent current label of its images.
    """
    pair_counts = Counter(
        (previous.labels[match], label)
        for match, label in zip(matches, current.labels, strict=True)
        if match is not None
    )
    most_frequent = dict(sorted(pair_counts, key=pair_counts.__getitem__))
    return np.array(
        [
            current.classes.index(name) if name in current.classes else most_frequent.get(label, -1)
            for label, name in enumerate(previous.classes)
        ]
    )


def _add_missing_predictions(model: ModelSnapshot, subset: ImageSubset, digests: list[str]) -> None:
    missing = {key: index for index, key in enumerate(digests) if key not in model.predictions}
    if not missing:
        return
    if not model.onnx_path.exists():
        raise UserError(
            f"{model.onnx_path} is missing. Restore it with `dvc pull`, or delete "
            f"{REPORT_HISTORY} to skip the comparison with the previous model."
        )
    outputs = compute_onnx_outputs(model.onnx_path, subset.select(np.array([*missing.values()])))
    model.predictions.update(zip(missing, outputs["probabilities"].argmax(1).tolist(), strict=True))


def _flatten_settings(value: Any, key_path: str = "") -> dict[str, str]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value, 1))  # An augmentation policy's steps.
    if not isinstance(value, dict):
        return {key_path[1:]: value if isinstance(value, str) else json.dumps(value, default=str)}
    return {
        leaf_path: text
        for key, item in value.items()
        for leaf_path, text in _flatten_settings(item, f"{key_path}.{key}").items()
    }
