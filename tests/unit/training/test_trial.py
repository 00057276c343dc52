"""Trials: teachers, caching, fingerprints and resuming."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from pipeline.experiments.pending import list_uncached_trials
from pipeline.experiments.runner import run_trials
from pipeline.training.loop import DivergenceError
from pipeline.training.trial import run_trial
from tests.support.factories import have_equal_weights, interrupt_at_epoch, make_tiny_plan


def make_student_plan(teacher_plan, **entry):
    return make_tiny_plan(**entry).model_copy(update={"teacher": teacher_plan})


def test_teacher_is_cached_and_its_training_time_is_recorded(make_trial, tmp_path):
    teacher_plan = make_tiny_plan(size=48)
    trial = make_trial(make_student_plan(teacher_plan))
    student = run_trial(trial, tmp_path)
    teacher = run_trial(replace(trial, plan=teacher_plan), tmp_path)
    assert student.record.teacher_seconds == teacher.record.seconds
    reseeded_trial = replace(trial, plan=make_student_plan(make_tiny_plan(size=48, seed=1)))
    assert not have_equal_weights(student.model, run_trial(reseeded_trial, tmp_path).model)


def test_cached_trial_is_retrained_only_if_corrupt(make_trial, tmp_path):
    trial = make_trial(make_tiny_plan())
    model, record = run_trial(trial, tmp_path)
    cached = run_trial(replace(trial, name="renamed"), tmp_path)
    assert cached.record == record
    assert have_equal_weights(model, cached.model)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9] + b"\0" * 9)
        retrained = run_trial(trial, tmp_path)
        assert retrained.record.trial_id != record.trial_id
        assert have_equal_weights(model, retrained.model)
        record = retrained.record


def test_fingerprint_changes_with_every_input_that_affects_weights(make_trial, tmp_path):
    plan = make_tiny_plan()
    trial = make_trial(plan)
    pixels = np.load(trial.train.images_path)
    pixels[trial.train.indices[-1], 0, 0, 0] ^= 1
    np.save(modified_path := tmp_path / "images.npy", pixels)
    trials = [
        trial,
        replace(trial, plan=make_tiny_plan(seed=1)),
        replace(trial, plan=make_tiny_plan(["HorizontalFlip"])),
        replace(trial, plan=make_student_plan(plan)),
        replace(trial, plan=make_student_plan(make_tiny_plan(epochs=2))),
        replace(trial, train=replace(trial.train, images_path=modified_path)),
        replace(trial, train=replace(trial.train, labels=1 - trial.train.labels)),
        replace(trial, val=trial.val.select([0, 1])),
        *(replace(trial, initial_model=plan.network.build(2)) for _ in range(2)),
    ]
    assert len({trial.compute_fingerprint() for trial in trials}) == len(trials)


@pytest.mark.parametrize(
    "entry",
    [
        {"family": "sprout"},
        {"family": "v2plantnet", "blocks": [0, 0, 0], "schedule": "plateau", "learning_rate": 0.05},
        {"family": "v2plantnet", "blocks": [0, 0, 0], "optimizer": "sgd", "variants": 1},
    ],
    ids=["muon", "plateau schedule", "sgd with fixed variants"],
)
def test_resume_matches_uninterrupted_training(make_trial, tmp_path, entry):
    trial = make_trial(make_tiny_plan(["HorizontalFlip"], epochs=7, batch_size=16, **entry))
    for epoch in (2, 6):
        with pytest.raises(KeyboardInterrupt):
            run_trial(trial, tmp_path, interrupt_at_epoch(epoch))
    # This raises if training repeats epoch 5, which the checkpoint includes.
    resumed = run_trial(trial, tmp_path, interrupt_at_epoch(5))
    uninterrupted = run_trial(trial)
    assert have_equal_weights(resumed.model, uninterrupted.model)
    assert resumed.record.history == uninterrupted.record.history
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_list_uncached_trials_deduplicates_and_includes_teachers(make_trial, tmp_path):
    teacher_plan = make_tiny_plan(seed=9)
    first, second = (make_trial(make_student_plan(teacher_plan, seed=seed)) for seed in (0, 1))
    assert len(list_uncached_trials([first, second, first], tmp_path)) == 3
    run_trial(first, tmp_path)
    assert list_uncached_trials([first, second], tmp_path) == [second]


def test_run_trials_does_not_retry_diverged_trial(make_trial, tmp_path):
    diverging_plan = make_tiny_plan(
        family="v2plantnet", optimizer="sgd", learning_rate=10, weight_l2=1e12
    )
    trials = [make_trial(diverging_plan), make_trial(make_tiny_plan())]
    started_trial_ids = []

    def create_logger(name, trial_id):
        started_trial_ids.append(trial_id)
        return nullcontext(lambda metrics: None)

    for _ in range(2):
        error, result = run_trials(trials, tmp_path, create_logger)
        assert isinstance(error, DivergenceError)
        assert started_trial_ids[1:] == [result.record.trial_id]
    assert list_uncached_trials(trials, tmp_path) == []
