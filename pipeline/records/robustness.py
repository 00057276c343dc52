"""models/NAME/robustness.json: test accuracy under image perturbations."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..base.serialization import Record
from .scores import Estimate


@dataclass(frozen=True)
class RobustnessCurve:
    title: str
    strengths: tuple[float, ...]
    accuracies: list[float]


class RobustnessRecord(Record):
    synthetic: Annotated[bool, Field(alias="drawn")]
    strengths: dict[str, float]
    accuracy: dict[str, Estimate]
    curves: dict[str, RobustnessCurve]
    # Per perturbation, the albumentations transforms that have a similar effect.
    similar_transforms: Annotated[dict[str, tuple[str, ...]], Field(alias="resembling")]
