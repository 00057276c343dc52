"""Types and tags that several records share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A score with its 95% confidence interval. A value is None where it is undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def to_dict(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def build_score_tags(synthetic: bool, split_by: str) -> dict[str, str]:
    """Return the tags that accompany every score in metrics.json, CSV files and MLflow."""
    return {"leaves": "drawn" if synthetic else "photographed", "split_by": split_by}


def format_caveats(score_tags: dict[str, str]) -> str:
    """Return a title suffix for the tags that limit a score's validity."""
    synthetic, by_photo = score_tags["leaves"] == "drawn", score_tags["split_by"] == "photo"
    return " (synthetic leaves)" * synthetic + " (split by photo)" * by_photo
