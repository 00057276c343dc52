"""data/transfer/SET/classes.json: the usable images and labels of an external test set."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from ..base.serialization import Record
from .audit import DatasetOrigin
from .split import ImageSubset


class TransferSet(Record):
    """`indices`, `labels` and `groups` have one entry per scored image."""

    origin: DatasetOrigin
    indices: Annotated[list[int], Field(alias="rows")]
    labels: list[int]
    groups: list[int]
    class_mapping: Annotated[dict[str, str], Field(alias="shared")]  # External to project name.
    external_only_classes: Annotated[list[str], Field(alias="only_theirs")]
    project_only_classes: Annotated[list[str], Field(alias="only_ours")]
    duplicate_count: Annotated[int, Field(alias="own_photos")]  # Also in the project: excluded.
    excluded_count: Annotated[int, Field(alias="unusable")]

    def get_subset(self, images_path: Path) -> ImageSubset:
        return ImageSubset(images_path, *np.array([self.indices, self.labels, self.groups]))

    def compute_majority_baseline(self) -> float:
        """Return the accuracy of always predicting the most frequent class."""
        return float(np.bincount(self.labels).max() / len(self.labels))
