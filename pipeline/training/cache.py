"""Caches trials outside DVC, which deletes a stage's outputs before it runs the stage."""

from pathlib import Path

from ..base.errors import UserError
from ..base.serialization import Record, hash_file
from ..models.classifier import Classifier
from ..models.registry import NetworkSpec, WeightsHeader, load_model, save_model
from ..records.training import TrainingRecord


class CachedTrialRecord(Record):
    weights_sha256: str
    training: TrainingRecord


class TrialCacheEntry:
    """The files of one trial. Their paths are `stem` with different suffixes."""

    def __init__(self, stem: Path) -> None:
        self.weights_path = stem.with_suffix(".safetensors")
        self.record_path = stem.with_suffix(".json")
        self.checkpoint_path = stem.with_suffix(".checkpoint")
        # An empty file. Cross-validation and studies skip a trial that has it.
        self.divergence_marker = stem.with_suffix(".diverged")

    def save(
        self, model: Classifier, network: NetworkSpec, classes: list[str], record: TrainingRecord
    ) -> None:
        save_model(model, WeightsHeader(network=network, classes=classes), self.weights_path)
        weights_sha256 = hash_file(self.weights_path)
        CachedTrialRecord(weights_sha256=weights_sha256, training=record).save(self.record_path)

    def load_record(self) -> TrainingRecord | None:
        """Return None if the entry is missing, partially written or corrupt."""
        try:
            cached_record = CachedTrialRecord.load(self.record_path)
            weights_sha256 = hash_file(self.weights_path)
        except FileNotFoundError, UserError:
            return None
        return cached_record.training if cached_record.weights_sha256 == weights_sha256 else None

    def load_model(self) -> Classifier:
        """Load the weights. Call `load_record` first, which verifies their checksum."""
        model, _ = load_model(self.weights_path)
        return model

    def is_complete(self) -> bool:
        return self.divergence_marker.exists() or self.load_record() is not None
