"""Parses a study in params.yaml: a base model, the settings that vary, and a number of seeds."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ..base.errors import UserError, suggest_name
from ..base.serialization import Record
from ..base.settings import Settings
from ..training.config import Plan, parse_plan
from .plans import scale_plan

MAX_TRIALS = 1000


class StudySettings(Settings):
    base: str
    cases: dict[str | int, dict[str, Any] | None] = Field(default_factory=dict)
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    seeds: int = Field(1, ge=1)

    @model_validator(mode="after")
    def _validate_trial_count(self) -> Self:
        trial_count = self.seeds * max(len(self.cases), 1) * math.prod(map(len, self.vary.values()))
        if trial_count == 1 and not (self.cases or self.vary):
            raise ValueError("`seeds` must be at least 2 without `vary` or `cases`, got 1")
        if trial_count > MAX_TRIALS:
            raise ValueError(
                f"`cases`, `vary` and `seeds` must give at most {MAX_TRIALS:,} trials, "
                f"got {trial_count:,}"
            )
        return self

    def build_overrides(self) -> dict[str, dict[str, Any]]:
        """Return the overrides of each combination of `cases` and `vary`, by its label."""
        overrides_by_label = {}
        for case_name, case_overrides in (self.cases or {"": None}).items():
            for values in product(*self.vary.values()):
                combination = dict(zip(self.vary, values, strict=True))
                terms = [str(case_name), *(f"{key} {value}" for key, value in combination.items())]
                label = ", ".join(filter(None, terms)) or self.base
                overrides_by_label[label] = (case_overrides or {}) | combination
        return overrides_by_label


class SplitOverride(Settings):
    split_by: Literal["leaf", "photo"] | None = None


@dataclass(frozen=True)
class Case:
    label: str
    split_by: Literal["leaf", "photo"] | None  # Overrides the project's `split.by`.
    plans: list[Plan]  # One per seed.

    def format_trial_name(self, study_name: str, plan: Plan) -> str:
        return f"{study_name}: {self.label}, seed {plan.recipe.seed}"


class StudyPlan(Record):
    base: str
    cases: list[Case]


def parse_studies(params: dict[str, Any]) -> dict[str, StudyPlan]:
    return {name: _parse_study(params, name) for name in params["studies"]}


def _parse_study(params: dict[str, Any], name: str) -> StudyPlan:
    settings = StudySettings.parse(params["studies"][name], f"studies.{name}")
    base, models = settings.base, params["models"]
    if base not in models:
        raise UserError(
            f"studies.{name}.base must be a key of `models`, got {base!r}. "
            + suggest_name(base, models)
        )
    base_entry = models[base]
    base_plan = parse_plan(params, base_entry, f"models.{base}")
    # A case of another family uses the base model's protocol, and not that family's default recipe.
    protocol = base_plan.recipe.model_dump()
    protocol |= {"augment": base_plan.policy.name, "size": base_plan.network.options["size"]}
    cases = []
    for label, overrides in settings.build_overrides().items():
        key_path = f"studies.{name}[{label}]"
        split = SplitOverride.parse({"split_by": overrides.pop("split_by", None)}, key_path)
        is_same_family = overrides.get("family", base_entry["family"]) == base_entry["family"]
        entry = (base_entry if is_same_family else protocol) | overrides
        first_seed = parse_plan(params, entry, key_path).recipe.seed
        seeds = range(first_seed, first_seed + settings.seeds)
        plans = [parse_plan(params, entry | {"seed": seed}, key_path) for seed in seeds]
        cases.append(Case(label, split.split_by, [scale_plan(plan, params) for plan in plans]))
    return StudyPlan(base=base, cases=cases)
