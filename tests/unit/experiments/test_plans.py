import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.experiments.plans import scale_plan
from tests.support.factories import make_tiny_plan


def count_training_pixels(plan):
    samples_per_image = plan.recipe.epochs * plan.recipe.count_samples_per_epoch(1)
    return samples_per_image * plan.network.options["size"] ** 2


@given(scale=st.floats(0.01, 1), variants=st.sampled_from([None, 5]))
def test_scale_approximates_fraction_of_training_cost(scale, variants):
    plan = make_tiny_plan(size=256, epochs=60, variants=variants)
    plan = plan.model_copy(update={"teacher": plan})
    scaled_plan = scale_plan(plan, {"scale": scale})
    assert (
        count_training_pixels(scaled_plan)
        == count_training_pixels(scaled_plan.teacher)
        == pytest.approx(scale * count_training_pixels(plan), rel=0.3)
    )
    assert scale_plan(plan, {"scale": 1}) == plan
