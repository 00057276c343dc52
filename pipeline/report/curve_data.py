"""Saves the training and robustness curves as CSV, for `dvc plots` and for spreadsheets."""

from dataclasses import asdict

from ..base.paths import COMPARISON, PLOTS
from ..io.csv_writer import save_csv
from .results import ModelResult


def save_curve_data(results: list[ModelResult]) -> None:
    for result in results:
        epoch_rows = [asdict(epoch) | result.get_score_tags() for epoch in result.training.history]
        save_csv(PLOTS / "curves" / f"{result.name}.csv", epoch_rows)
    accuracy_rows = [
        {
            "case": f"{result.name}: {condition}",
            "accuracy": estimate.value,
            **result.get_score_tags(),
        }
        for result in results
        for condition, estimate in result.robustness.accuracy.items()
    ]
    save_csv(PLOTS / "robustness.csv", accuracy_rows)
    if curve_rows := [row for result in results for row in _build_robustness_curve_rows(result)]:
        save_csv(COMPARISON / "robustness-curves.csv", curve_rows)


def _build_robustness_curve_rows(result: ModelResult) -> list[dict[str, object]]:
    return [
        {
            "model": result.name,
            "perturbation": perturbation,
            "strength": strength,
            "accuracy": accuracy,
            "like_its_augmentation": result.has_similar_augmentation(perturbation),
            **result.get_score_tags(),
        }
        for perturbation, curve in result.robustness.curves.items()
        for strength, accuracy in zip(curve.strengths, curve.accuracies, strict=True)
    ]
