"""Assignment to splits and folds, exclusions, and the measurement of background bias."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.base.errors import UserError
from pipeline.dataset.grouping import Grouping
from pipeline.dataset.ingest.audit import audit_sources
from pipeline.dataset.splitting.background_bias import measure_background_bias
from pipeline.dataset.splitting.splitter import SplitSettings, split_groups, split_images
from pipeline.dataset.splitting.stratification import assign_groups_stratified
from pipeline.records.audit import AuditedImage, AuditRecord, DatasetOrigin, Exclusion
from pipeline.records.split import ImageSubset
from tests.support.factories import encode_image, make_leaf_files, make_random_image, write_files

NO_DUPLICATES = np.empty((0, 2), int)
SPLIT_NAMES = ("train", "val", "test")


class Sample(NamedTuple):
    label: str
    leaf_id: Hashable
    predefined_split: str | None = None


def make_samples(label, leaf_count, predefined_split=None, images_per_leaf=2):
    return [
        Sample(label, (label, predefined_split, leaf_index), predefined_split)
        for leaf_index in range(leaf_count)
        for _ in range(images_per_leaf)
    ]


def split_samples(samples, **settings):
    """Split `samples` with one cluster per leaf. The path of each sample is its index."""
    images = [
        AuditedImage(str(index), sample.label, str(index), split=sample.predefined_split)
        for index, sample in enumerate(samples)
    ]
    _, leaves = np.unique([str(sample.leaf_id) for sample in samples], return_inverse=True)
    audit = AuditRecord(origin=DatasetOrigin("test"), images=images, exclusions={})
    grouping = Grouping(leaves, leaves, leaves)
    return split_groups(audit, grouping, NO_DUPLICATES, SplitSettings(**settings))


def assert_one_split_and_fold_per_group(split):
    assignments_by_group = defaultdict(set)
    for group, split_name, fold in zip(split.groups, split.split_names, split.folds, strict=True):
        assignments_by_group[group].add((split_name, fold))
    assert {len(assignments) for assignments in assignments_by_group.values()} == {1}


@given(
    group_sizes_by_class=st.lists(
        st.lists(st.integers(1, 40), min_size=6, max_size=25), min_size=2, max_size=4
    ),
    folds=st.integers(3, 5),
    val=st.floats(0.02, 0.4),
    test=st.floats(0.02, 0.4),
    seed=st.integers(0, 1000),
)
def test_splits_and_folds_contain_every_class_and_have_disjoint_groups(
    group_sizes_by_class, folds, val, test, seed
):
    samples = [
        Sample(f"class {label}", (label, leaf_index))
        for label, group_sizes in enumerate(group_sizes_by_class)
        for leaf_index, group_size in enumerate(group_sizes)
        for _ in range(group_size)
    ]
    split = split_samples(samples, folds=folds, val=val, test=test, seed=seed).split
    assert split.indices == list(range(len(samples)))
    assert_one_split_and_fold_per_group(split)
    assert [fold is None for fold in split.folds] == [name == "test" for name in split.split_names]
    all_labels, images_path = set(range(len(group_sizes_by_class))), Path("unused")
    for split_name in SPLIT_NAMES:
        assert set(split.get_subset(images_path, split_name).labels) == all_labels
    non_test_indices = [index for index in split.indices if split.split_names[index] != "test"]
    non_test_groups = {split.groups[index] for index in non_test_indices}
    for fold in range(folds):
        subsets = split.get_fold(images_path, fold)
        assert all(set(subset.labels) == all_labels for subset in subsets)
        assert sorted(np.concatenate([subset.indices for subset in subsets])) == non_test_indices
        assert sum(len(set(subset.groups)) for subset in subsets) == len(non_test_groups)


@given(
    label_group_pairs=st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 39)), max_size=60),
    seed=st.integers(0, 99),
)
def test_multi_class_groups_are_not_divided(label_group_pairs, seed):
    samples = [Sample(label, group) for label, group in label_group_pairs]
    samples += make_samples("a", 6) + make_samples("b", 6) + make_samples("c", 6)
    split = split_samples(samples, seed=seed).split
    assert_one_split_and_fold_per_group(split)
    assert len(set(zip(split.labels, split.split_names, strict=True))) == 9
    assert len(set(zip(split.labels, split.folds, strict=True))) == 18


def test_split_is_stratified_and_determined_by_seed():
    samples = make_samples("common", 400) + make_samples("rare", 40)
    split = split_samples(samples, val=0.2, test=0.1).split
    for label, image_count in ((0, 800), (1, 80)):
        split_names = np.array(split.split_names)[np.array(split.labels) == label].tolist()
        assert [split_names.count(name) / image_count for name in SPLIT_NAMES] == [0.7, 0.2, 0.1]
    assert split == split_samples(samples, val=0.2, test=0.1).split
    assert split.split_names != split_samples(samples, val=0.2, test=0.1, seed=1).split.split_names


def test_small_and_large_groups_are_equally_likely_in_test_split():
    group_sizes = np.array([4, 6, 8, 20, 20, 20, 22, 30, 34, 36])
    groups, rng = np.repeat(np.arange(10), group_sizes), np.random.default_rng(0)
    labels = np.zeros_like(groups)
    partitions = np.array(
        [
            assign_groups_stratified(labels, groups, [0.7, 0.15, 0.15], [4, 1, 1], rng)
            for _ in range(400)
        ]
    )
    for mask in (group_sizes[groups] < 10, group_sizes[groups] >= 30):
        assert np.mean(partitions[:, mask] == 2) == pytest.approx(0.15, abs=0.035)


def test_oversized_group_is_assigned_to_training_split():
    oversized_group = make_samples("a", 1, images_per_leaf=100)
    samples = oversized_group + make_samples("a", 30)[2:] + make_samples("b", 9)
    for seed in range(20):
        assert split_samples(samples, seed=seed).split.split_names[0] == "train"


def test_predefined_splits_are_preserved_and_leaked_images_are_excluded():
    samples = [
        *make_samples("a", 6, "train"),
        *make_samples("a", 2, "val"),
        *make_samples("a", 2, "test"),
        *make_samples("train only", 6, "train"),
    ]
    leaked_samples = [
        Sample("a", ("a", "test", 0), "train"),
        Sample("a", ("a", "val", 0), "train"),
        Sample("a", ("a", "test", 1), "val"),
    ]
    result = split_samples(samples + leaked_samples)
    assert result.split.split_names == [sample.predefined_split for sample in samples]
    assert set(result.exclusions) == {str(len(samples) + offset) for offset in range(3)}
    reasons = {exclusion.reason for exclusion in result.exclusions.values()}
    assert reasons == {"shows the same leaf as a held-out photo"}


@pytest.mark.parametrize(("predefined_split", "missing_split"), [("test", "val"), ("val", "test")])
def test_missing_split_is_created_from_training_images(predefined_split, missing_split):
    held_out = make_samples("a", 3, predefined_split) + make_samples("b", 3, predefined_split)
    train = make_samples("a", 20, "train") + make_samples("b", 20, "train")
    split_names = split_samples(held_out + train).split.split_names
    assert set(split_names[:12]) == {predefined_split}
    assert (split_names[12:].count(missing_split), split_names[12:].count("train")) == (12, 68)


def test_rare_class_is_excluded_with_unmet_requirement():
    rare_samples = make_samples("rare", 5, images_per_leaf=30)
    result = split_samples(make_samples("a", 6) + rare_samples + make_samples("z", 6))
    assert result.split.classes == ["a", "z"]
    assert result.rare_classes == {"rare": "needs 6 different leaves, and has 5"}
    assert len(result.exclusions) == 150


def test_split_rejects_fewer_than_two_usable_classes():
    with pytest.raises(UserError) as error:
        split_samples(make_samples("a", 6) + make_samples("rare", 5))
    assert str(error.value) == (
        "The split needs at least 2 classes with enough photos, got 1. "
        "Class rare needs 6 different leaves, and has 5."
    )


def test_split_settings_reject_held_out_fraction_above_limit():
    with pytest.raises(UserError) as error:
        SplitSettings.parse({"val": 0.5, "test": 0.45}, "split")
    assert str(error.value) == "split: val + test must be at most 0.9, got 0.5 + 0.45."


@pytest.mark.parametrize("split_by", ["leaf", "photo"])
def test_label_conflicts_are_excluded_and_identical_files_are_grouped(tmp_path, split_by):
    conflicting_files = {
        "a/x.jpg": encode_image(make_random_image(0, 200)),
        "b/y.jpg": encode_image(make_random_image(0, 200)),
        "a/big.png": encode_image(make_random_image(1, 200), "PNG"),
        "b/small.jpg": encode_image(make_random_image(1, 120)),
        "a/x rotated.png": encode_image(make_random_image(0, 200).rotate(90), "PNG"),
    }
    files = make_leaf_files({"a": "rust", "b": "early blight"}, 10, size=128) | conflicting_files
    files["a/unrelated name.jpg"] = files["a/IMG_00000.jpg"]
    source_directory, images_path = write_files(tmp_path / "images", files), tmp_path / "images.npy"
    audit = audit_sources({"photos": str(source_directory)}, 64, images_path)

    result = split_images(audit, np.load(images_path), SplitSettings(by=split_by))

    paths = [audit.images[index].path for index in result.split.indices]
    groups = dict(zip(paths, result.split.groups, strict=True))
    assert set(result.exclusions) == set(conflicting_files)
    assert result.exclusions["a/x.jpg"] == Exclusion(
        "the same photo has another label", "b, b/y.jpg"
    )
    assert groups["a/unrelated name.jpg"] == groups["a/IMG_00000.jpg"]
    assert (groups["a/IMG_00001.jpg"] == groups["a/IMG_00000.jpg"]) == (split_by == "leaf")
    assert result.split.by == split_by


@pytest.mark.parametrize("is_biased", [False, True])
def test_background_bias_identifies_class_with_distinct_border(tmp_path, is_biased):
    labels, images_path = np.arange(300) % 3, tmp_path / "images.npy"
    pixels = np.stack([np.asarray(make_random_image(seed, 32)) for seed in range(300)])
    pixels[:, 2:-2, 2:-2] = 80 * labels[:, None, None, None]  # The interior encodes the label.
    if is_biased:
        pixels[labels == 1] //= 20
    np.save(images_path, pixels)
    train, held_out = (
        ImageSubset(images_path, indices, labels[indices], groups=indices)
        for indices in np.split(np.arange(300), 2)
    )
    bias = measure_background_bias(train, [held_out], ["a", "black background", "c"])
    assert (bias.significant, bias.chance) == (is_biased, pytest.approx(1 / 3))
    assert bias.biased_classes == (["black background"] if is_biased else [])


def test_class_without_predefined_splits_is_in_every_split():
    samples = [*make_samples("a", 8, "train"), *make_samples("a", 2, "test")]
    samples += [*make_samples("b", 12), *make_samples("rare", 5)]
    result = split_samples(samples)
    split = result.split
    assert list(result.rare_classes) == ["rare"]
    assert set(zip(split.labels, split.split_names, strict=True)) == {
        (label, name) for label in (0, 1) for name in SPLIT_NAMES
    }
    assert [name == "test" for name in split.split_names[:20]] == [False] * 16 + [True] * 4
    assert_one_split_and_fold_per_group(split)
