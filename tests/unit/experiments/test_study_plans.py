import pytest

from pipeline.base.errors import UserError
from pipeline.experiments.study_plans import parse_studies

BASE_MODEL = {
    "family": "v2plantnet",
    "augment": "none",
    "blocks": [0, 0, 0],
    "size": 32,
    "epochs": 2,
    "dropout": 0.1,
}


def parse_cases(entry):
    params = {"models": {"net": BASE_MODEL}, "augment": {"none": []}, "scale": 1}
    return parse_studies(params | {"studies": {"test": {"base": "net"} | entry}})["test"].cases


def test_study_is_product_of_cases_values_and_seeds():
    cases = parse_cases(
        {
            "cases": {"baseline": None, "ablated": {"batch_norm": False}},
            "vary": {"batch_size": [4, 8], "seed": [7]},
            "seeds": 2,
        }
    )
    settings_by_label = {
        case.label: [
            (plan.network.options["batch_norm"], plan.recipe.batch_size, plan.recipe.seed)
            for plan in case.plans
        ]
        for case in cases
    }
    assert settings_by_label == {
        f"{name}, batch_size {batch_size}, seed 7": [
            (batch_norm, batch_size, seed) for seed in (7, 8)
        ]
        for name, batch_norm in (("baseline", True), ("ablated", False))
        for batch_size in (4, 8)
    }


def test_other_family_inherits_base_model_protocol():
    cases = parse_cases({"vary": {"family": ["v2plantnet", "sprout"]}})
    base_plan, other_plan = (case.plans[0] for case in cases)
    assert base_plan.network.options["dropout"] == 0.1
    assert (other_plan.network.family, other_plan.network.options["size"]) == ("sprout", 32)
    assert (other_plan.recipe, other_plan.policy) == (base_plan.recipe, base_plan.policy)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "`seeds` must be at least 2 without `vary` or `cases`, got 1"),
        ({"base": "nett", "seeds": 2}, "got 'nett'. Did you mean net"),
        ({"vary": {"epocs": [1, 2]}}, r"test\[epocs 1\] has an unknown key.*Did you mean epochs"),
        ({"vary": {"epochs": 3}}, "vary.epochs must be a valid list, got 3"),
        ({"vary": {"epochs": []}}, r"vary.epochs must have at least 1 item, got \[\]"),
        ({"vary": {"split_by": ["plant"]}}, "split_by must be 'leaf' or 'photo', got 'plant'"),
        ({"vary": {"augment": ["non"]}}, "Did you mean none"),
        ({"vary": {"epochs": list(range(1, 102))}, "seeds": 10}, "1,000 trials, got 1,010"),
    ],
)
def test_parse_studies_rejects_invalid_entry(entry, message):
    with pytest.raises(UserError, match=message):
        parse_cases(entry)
