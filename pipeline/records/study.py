"""models/study.NAME.json: the scores of each case and seed."""

import statistics
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from ..base.serialization import Record
from .scores import build_score_tags
from .training import TrainingRecord


class MeanAndStd(NamedTuple):
    mean: float | None
    std: float | None


@dataclass(frozen=True)
class ModelCost:
    parameters: int
    macs: int
    ms_per_photo: float  # The field names are MLflow metric keys.


@dataclass(frozen=True)
class SeedResult:
    """One seed of a study's case. If it diverged, `training` is None and `scores` is empty."""

    name: str
    seed: int
    training: TrainingRecord | None
    scores: dict[str, float]


@dataclass(frozen=True)
class CaseResult:
    label: str
    split_by: str
    cost: ModelCost | None
    seed_results: Annotated[list[SeedResult], Field(alias="attempts")]

    def list_finished(self) -> list[SeedResult]:
        return [result for result in self.seed_results if result.training]

    def compute_means(self) -> dict[str, float | None]:
        names = {name for result in self.seed_results for name in result.scores}
        return {name: self.compute_mean_and_std(name).mean for name in names}

    def compute_mean_and_std(self, metric: str) -> MeanAndStd:
        values = [result.scores[metric] for result in self.list_finished()]
        return MeanAndStd(
            statistics.mean(values) if values else None,
            statistics.stdev(values) if len(values) > 1 else None,
        )


class StudyRecord(Record):
    base: str
    synthetic: Annotated[bool, Field(alias="drawn")]
    cases: list[CaseResult]

    def get_score_tags(self) -> dict[str, str]:
        return build_score_tags(
            self.synthetic, " and ".join(sorted({case.split_by for case in self.cases}))
        )
