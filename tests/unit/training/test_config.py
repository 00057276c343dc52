"""Parsing of plans."""

import pytest

from pipeline.base.errors import UserError
from pipeline.training.config import parse_plans


@pytest.mark.parametrize(
    ("teachers", "message"),
    [
        ({"a": "a"}, "models.a.teacher must not form a cycle, got 'a'"),
        ({"a": "big", "big": "a"}, "models.big.teacher must not form a cycle, got 'a'"),
        ({"a": "bigg", "big": None}, "must name a model, got 'bigg'. Did you mean big"),
    ],
    ids=["self reference", "cycle", "unknown model"],
)
def test_parse_plans_rejects_invalid_teacher(teachers, message):
    models = {
        name: {"family": "sprout", "augment": "none", "teacher": teacher}
        for name, teacher in teachers.items()
    }
    with pytest.raises(UserError, match=message):
        parse_plans({"models": models, "augment": {"none": []}})
