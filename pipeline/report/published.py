"""Compares a paper's results, from `published` in params.yaml, with the measured ones."""

from collections.abc import Mapping
from dataclasses import asdict

from pydantic import Field

from ..base.paths import COMPARISON
from ..base.settings import Settings
from ..records.study import StudyRecord
from .results import ModelResult
from .tables.table import Row, Table, make_number_cell, make_text_cell

Metrics = dict[str, float]  # Keyed by the names in metrics.json.

FRACTION_METRICS = ("accuracy", "precision", "recall", "f1")  # Matched as substrings.
COUNT_METRICS = ("parameters", "macs")


class PublishedResults(Settings):
    paper: str = ""
    data: str = ""
    models: dict[str, Metrics] = Field(default_factory=dict)
    studies: dict[str, dict[str | int, Metrics]] = Field(default_factory=dict)

    def build_comparison_table(
        self, results: list[ModelResult], studies: dict[str, StudyRecord]
    ) -> Table:
        """Return one row per published metric. Skip models and cases that the project lacks."""
        rows = []
        for result in results:
            rows += _build_rows(result.name, self.models.get(result.name, {}), result.get_metrics())
        for name, study in studies.items():
            published_cases = {
                str(label): metrics for label, metrics in self.studies.get(name, {}).items()
            }
            for case in study.cases:
                rows += _build_rows(
                    f"{name}: {case.label}",
                    published_cases.get(case.label, {}),
                    case.compute_means() | (asdict(case.cost) if case.cost else {}),
                )
        title = f"Comparison with {self.paper}"
        return Table(COMPARISON / "published", title, rows, text_column_count=2)


def _build_rows(
    subject: str, published: Metrics, measured: Mapping[str, float | None]
) -> list[Row]:
    return [
        {
            "Model or case": make_text_cell("subject", subject),
            "Metric": make_text_cell("measure", metric),
            "Published": make_number_cell("published", value, _get_format_spec(metric)),
            "Measured": make_number_cell("here", measured.get(metric), _get_format_spec(metric)),
        }
        for metric, value in published.items()
    ]


def _get_format_spec(metric: str) -> str:
    if any(name in metric for name in FRACTION_METRICS):
        return ".2%"
    return ",.0f" if metric in COUNT_METRICS else ".3f"
