"""models/NAME/crossval.json: the result of each fold."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..base.serialization import Record
from .training import TrainingRecord


@dataclass(frozen=True)
class FoldResult:
    accuracy: float
    loss: float
    image_count: Annotated[int, Field(alias="photos")]
    training: TrainingRecord


class CrossvalRecord(Record):
    synthetic: Annotated[bool, Field(alias="drawn")]
    folds: list[FoldResult]
