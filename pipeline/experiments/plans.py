"""Applies `scale`, which reduces training to about that fraction of its cost, for a quick run."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from ..base.settings import Settings
from ..training.config import Plan, parse_plans

MIN_SIZE_PIXELS = 80  # InceptionV3 requires at least 75.


class ScaleSettings(Settings):
    scale: float = Field(1, gt=0, le=1)


def scale_plan(plan: Plan, params: dict[str, Any]) -> Plan:
    """Multiply both the number of epochs and the pixels per image by the square root of `scale`."""
    factor = ScaleSettings.parse({"scale": params["scale"]}, "params.yaml").scale ** 0.5
    if factor == 1:
        return plan
    size, recipe = plan.network.options["size"], plan.recipe
    size = min(size, max(16 * round(size * factor**0.5 / 16), MIN_SIZE_PIXELS))
    if recipe.epochs != "auto":
        samples_per_image = round(factor * recipe.epochs * recipe.count_samples_per_epoch(1))
        overrides = {
            "epochs": max(round(factor * recipe.epochs), 1),
            "variants": recipe.variants and min(recipe.variants, max(samples_per_image - 1, 1)),
        }
        recipe = recipe.model_copy(update=overrides)
    return Plan(
        network=replace(plan.network, options=plan.network.options | {"size": size}),
        recipe=recipe,
        policy=plan.policy,
        teacher=scale_plan(plan.teacher, params) if plan.teacher else None,
    )


def build_model_plans(params: dict[str, Any]) -> dict[str, Plan]:
    return {name: scale_plan(plan, params) for name, plan in parse_plans(params).items()}
