"""reports/history/history.json: the last two recommended models, and the data that each saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..base.paths import REPORT_HISTORY
from ..base.serialization import Record
from .split import SplitName

HISTORY = REPORT_HISTORY / "history.json"


@dataclass(frozen=True)
class ModelSnapshot:
    """`digests`, `path_hashes`, `labels` and `split_names` have one entry per usable image."""

    name: str
    weights_hash: str  # The model's identity, which a new export does not change.
    settings: dict[str, str]  # params.yaml, by dotted key path.
    classes: list[str]
    digests: list[str]
    path_hashes: list[str]
    labels: list[int]
    split_names: list[SplitName]
    predictions: dict[str, int]  # The float32 file's class index, by the digest of a test image.
    # The pixel checksums of the unlabeled images that it learned from.
    unlabeled_checksums: Annotated[Sequence[str], Field(exclude_if=lambda items: not items)] = ()

    @property
    def onnx_path(self) -> Path:
        return REPORT_HISTORY / f"{self.weights_hash}.onnx"


class HistoryRecord(Record):
    current: ModelSnapshot
    previous: ModelSnapshot | None  # The last recommended model that differs from `current`.
