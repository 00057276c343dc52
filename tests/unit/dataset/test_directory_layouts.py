import itertools
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.dataset.ingest.directory_labels import label_by_directory
from pipeline.dataset.ingest.labels import parse_split_name
from pipeline.io.files import SourceFile

EXCLUDED = None


def expand_braces(pattern):
    """Expand `a/{b,c}` to `a/b` and `a/c`."""
    choices = [part.split(",") for part in re.split(r"[{}]", pattern)]
    return ["".join(parts) for parts in itertools.product(*choices)]


def build_layout(layout):
    """Return (label, split) or EXCLUDED by path, with two images in each directory.

    `layout` maps a directory pattern to "LABEL" or "LABEL:SPLIT", in which {N} is component N.
    """
    expected = {}
    for pattern, template in layout.items():
        for directory in expand_braces(pattern):
            label, _, split = (template or "").format(*directory.split("/")).partition(":")
            for index in range(2):
                path = f"{directory}/{len(expected):04}x{index}.jpg".removeprefix("/")
                expected[path] = (label, split or None) if template else EXCLUDED
    return expected


def get_outcomes(labeling):
    outcomes = {image.path: (image.label, image.split) for image in labeling.images}
    assert len(outcomes) == len(labeling.images)
    assert outcomes.keys().isdisjoint(labeling.exclusions)
    return outcomes | dict.fromkeys(labeling.exclusions)


def label_contents(contents):
    files = [SourceFile(path, len(data), lambda data=data: data) for path, data in contents.items()]
    return label_by_directory(list(contents), files=files)


SPLIT_LAYOUTS = [
    {"train_70/{mold,rot}": "{1}:train", "Val (10%)/mold": "mold:val", "20-test/rot": "rot:test"},
    {"Okra/train_set/{mold,rot}": "{2}:train", "Okra/test_set/{mold,rot}": "{2}:test"},
    {"a/b/{train,val}/{mold,rot}": "{3}:{2}", "test/test": EXCLUDED, "extras": EXCLUDED},
    {"{mold,rot}/{train,test}": "{0}:{1}", "healthy": "healthy"},
    {"{mold,rot}": "{0}", "{mold,rot}/test": "{0}:test"},
    {"{mold,rot}/{train,test}/clip{1,2}": "{0}:{1}"},
    {"{mold,rot}/visit_{1,2}/{train,test}": "{0}:{2}"},
    {"{mold,rot}": "{0}", "test/{mold,rot}": "{1}:test"},
    {"leaves/{mold,rot}": "{1}:train", "validation/{mold,rot}": "{1}:val"},
    {"train/first/{mold,rot}": "{2}:train", "test/second/{mold,rot}": "{2}:test"},
    {"train/{train,val}/{mold,rot}": "{2}:{1}", "test/{mold,rot}": "{1}:test"},
    {"train/{mold,rot}/images": "{1}:train", "test/{mold,rot}": "{1}:test"},
    {"train/images/{0,1}": "{2}:train", "test/{0,1}": "{1}:test"},
    {
        "okra_train/okra_train/{mold,rot}": "{2}:train",
        "okra_test/okra_test/{mold,rot}": "{2}:test",
        "okra_pred/okra_pred": EXCLUDED,
    },
    {"mold_train": "mold:train", "mold_test": "mold:test", "rot_train": "rot:train"},
    {"train/{mold,rot}": "{1}:train", "test/mold": "mold:test", "rot": "rot", "todo": EXCLUDED},
]
UNLABELED_LAYOUTS = [
    {"{mold,rot}": "{0}", "{no_label,Unlabelled Images,not-labeled,test_images,}": EXCLUDED},
    {"labeled/{mold,rot}": "{1}", "unlabeled/{monday,tuesday}": EXCLUDED},
    {"leaves/{mold,rot}": "{1}", "{test,samples,docs/images}": EXCLUDED},
    {"leaves/{n1355868,n1355869}": "{1}", "test": EXCLUDED},
    {"leaves/{0,1,2}": "{1}", "test": EXCLUDED},
    {"train_images/{mold,rot}": "{1}:train", "test_images": EXCLUDED},
    {"train/{mold,rot}": "{1}:train", "test/unknown": EXCLUDED, "val/images": EXCLUDED},
]
VARIANT_LAYOUTS = [
    {"Original/{mold,rot}": "{1}", "Augmented/{mold,rot}": EXCLUDED},
    {"Okra Raw Images/{mold,rot}": "{1}", "Okra-Augmented/{train,test}/{mold90,rot80}": EXCLUDED},
    {"okra_without_augmentation/{mold,rot}": "{1}", "okra_with_augmentation/{mold,rot}": EXCLUDED},
    {"Raw Data/Okra/{mold,rot}": "{2}", "Okra (augmented)/{mold,rot}": EXCLUDED},
    {"Original/{mold,rot}": "{1}", "Augmented": EXCLUDED},
    {"Okra/{mold,rot}": "{1}", "{aug,Okra resized}/{mold,rot}": EXCLUDED},
    {"{mold,rot}": "{0}", "{augmented,masks}/{mold,rot}": EXCLUDED},
    {"{mold,rot}": "{0}", "{mold_aug,rot/augmented}": EXCLUDED},
    {"{mold,rot}/Original": "{0}", "{mold,rot}/Augmented": EXCLUDED, "wilt/Augmented": "wilt"},
    {"{train,test}/{mold,rot}": "{1}:{0}", "train_augmented/{mold,rot}": EXCLUDED},
    {"train_aug/{mold,rot}": "{1}:train", "test/{mold,rot}": "{1}:test"},
    {"train/original/{a,b}": "{2}:train", "train/aug/{a,b}": EXCLUDED, "val/{a,b}": "{1}:val"},
    {"Color/{mold,rot}": "{1}", "{Segmented,GrayScale,grey}/{mold,rot}": EXCLUDED},
    {"rgb/{train,test}/{0,1}": "{2}:{1}", "gray/{train,test}/{0,1}": EXCLUDED},
    {"color/{c0,c1,new,old}": "{1}", "segmented/{c0,c1,new,old}": EXCLUDED},
    {"{mold,rot}/Color": "{0}", "{mold,rot}/{Segmented,gray}": EXCLUDED},
    {"{train,val}/{mold,rot}/images": "{1}:{0}", "{train,val}/{mold,rot}/masks": EXCLUDED},
]
KEYWORD_CLASS_LAYOUTS = [
    {"{original,gray,test,unknown,other}": "{0}"},
    {"{original,augmented}": "{0}"},
    {"{color,segmented,rot}/plot {1,2}": "{0}"},
    {"{train,truck,tractor}": "{0}"},
    {"{train,val}/{original,gray}": "{1}:{0}"},
    {"{train,test}/{test,unknown,other}": "{1}:{0}"},
    {"{test,original,gray}/{train,val}": "{0}:{1}"},
    {"{mold,rot}/{1,2}": "{0}", "{test,samples}": "{0}"},
    {"{control,test}/{1,2}": "{0}"},
    {"{leaf spot,gray leaf spot,mold,gray mold}": "{0}"},
    {"train/{mold,unknown}": "{1}:train", "test/unknown": "unknown:test"},
    {"Augmented/{mold,rot}": "{1}"},
    {"{segmented,mold,rot}/{1,2}": "{0}"},
]
BATCH_LAYOUTS = [
    {"{mold,rot}/{clip07,2024-06-01,plant_03,17,Batch B,3 May 2025,100CANON}": "{0}"},
    {"mold/vine{1,2}": "mold", "rot/vine3": "rot"},
    {"{mold,rot}/{images,9f86d081884c}": "{0}", "wilt/wilt": "wilt"},
    {"Okra/{mold,rot}": "{1}", "okra/Okra/{mold,wilt}": "{2}"},
    {"{2024,2025}/{mold,rot}": "{1}"},
    {"part_1/{mold,rot}": "{1}", "part_2/wilt": "wilt"},
    {"{mold,rot}": "{0}", "mold/blurry": "mold"},
]
LAYOUTS = [
    *(*SPLIT_LAYOUTS, *UNLABELED_LAYOUTS, *VARIANT_LAYOUTS),
    *(*KEYWORD_CLASS_LAYOUTS, *BATCH_LAYOUTS),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=" + ".join)
def test_unambiguous_layout_determines_labels_and_splits(layout):
    expected = build_layout(layout)
    labeling = label_by_directory(list(expected))
    assert get_outcomes(labeling) == expected
    assert labeling.ambiguity is None


@pytest.mark.parametrize(
    "layout",
    [
        {"{Okra,Yam}/healthy": "{0}___{1}"},
        {"{Okra/mold,Yam/rot}": "{0}___{1}"},
        {"{Okra,Yam}/{mold,rot}/clip{1,2}": "{0}___{1}", "Soil/clip1": "Soil"},
        {"{Okra,Yam}/stage_{1,2}": "{0}___{1}"},
        {"{Okra,Yam}/{test,control}": "{0}___{1}"},
        {"{Okra,Yam}/{gray,original,rot}": "{0}___{1}"},
        {"{Okra_original,Yam_augmented}/{mold,rot}": "{0}___{1}"},
        {"{original,gray,rot}/{front,back}": "{0}___{1}"},
        {"{Okra,Yam}/images/{mold,rot}": "{0}___{2}"},
        {"{train,test}/{Okra,Yam}/{mold,rot}": "{1}___{2}:{0}"},
        {"Okra/{train,test}/{mold,rot}": "{0}___{2}:{1}", "Yam/{mold,rot}": "{0}___{1}"},
    ],
    ids=" + ".join,
)
def test_ambiguous_layout_is_read_at_class_depth(layout):
    expected = build_layout(layout)
    labeling = label_by_directory(list(expected), class_depth=2)
    assert (get_outcomes(labeling), labeling.ambiguity) == (expected, None)
    top_level = {path: (label.split("___")[0], split) for path, (label, split) in expected.items()}
    labeling = label_by_directory(list(expected), class_depth=1)
    assert (get_outcomes(labeling), labeling.ambiguity) == (top_level, None)
    labeling = label_by_directory(list(expected))
    assert get_outcomes(labeling) == top_level
    class_count = len({label for label, _ in expected.values()})
    assert f"--class-depth 2 gives {class_count} classes" in labeling.ambiguity


@pytest.mark.parametrize(
    ("class_depth", "layout"),
    [
        (2, {"{Okra,Yam}/{0,1}": "{0}___{1}"}),
        (2, {"{Okra,Yam}/{mold,rot}": "{0}___{1}", "{Okra,Yam/unlabeled}": EXCLUDED}),
        (2, {"{Okra,Yam}/{mold,rot}/color": "{0}___{1}", "Yam/{mold,rot}/gray": EXCLUDED}),
        (3, {"{Okra,Yam}/rot/{mild,severe}": "{0}___{1}___{2}", "Yam/healthy": "{0}___{1}"}),
    ],
)
def test_class_depth_joins_directory_names(class_depth, layout):
    expected = build_layout(layout)
    assert get_outcomes(label_by_directory(list(expected), class_depth)) == expected


def test_shared_file_names_identify_variants_of_one_class():
    originals = expand_braces("{mold/m,rot/r}{1,2}.jpg")
    variants = expand_braces("{mold/gray/m,augmented/flip_r}{1,2}.png")
    labeling = label_by_directory([*originals, *variants])
    assert {image.path for image in labeling.images} == set(originals)
    assert labeling.notes == [
        "2 files are in a directory of augmented copies, and excluded: augmented/.",
        "2 files are in a directory of other renderings of the photos, and excluded: mold/gray/.",
    ]


@pytest.mark.parametrize(
    ("original", "copy"),
    [("Okra/", "okra/Okra/"), ("", "backup/"), ("Okra/", "Okra/Okra/"), ("one/", "two/nested/")],
)
@pytest.mark.parametrize("split", ["", "{train,test}/"])
def test_dataset_packed_twice_uses_each_image_once(original, copy, split):
    paths = expand_braces(split + "{mold,rot}/{1,2,3}.bmp")
    contents = {prefix + path: path.encode() for prefix in (original, copy) for path in paths}
    labeling = label_contents(contents)
    assert Counter(contents[image.path] for image in labeling.images) == Counter(
        path.encode() for path in paths
    )
    assert {image.label for image in labeling.images} == {"mold", "rot"}
    for path, exclusion in labeling.exclusions.items():
        assert contents[exclusion.detail] == contents[path]


def test_images_of_only_one_copy_are_used():
    contents = {path: path[2:].encode() for path in expand_braces("{a,b}/{mold,rot}/{1,2,3}.jpg")}
    labeling = label_contents(contents | {"b/rot/4.jpg": b"4", "b/wilt/1.jpg": b"5"})
    assert Counter(image.label for image in labeling.images) == {"mold": 3, "rot": 4, "wilt": 1}


def test_copied_class_directory_is_not_a_class():
    contents = {"rot/1.jpg": b"1", "rot - Copy/1.jpg": b"1", "mold/1.jpg": b"1"}
    assert list(label_contents(contents).exclusions) == ["rot - Copy/1.jpg"]


def test_equal_names_and_sizes_do_not_make_a_copy():
    paths = expand_braces("{Fig,Yam}/{mold,rot}/{1,2,3}.bmp")
    labeling = label_contents({path: path.encode() for path in paths})
    assert labeling.exclusions == {}
    assert labeling.ambiguity


@pytest.mark.parametrize("name", ["contest", "trainee", "test plot", "validity", "70", "data", ""])
def test_parse_split_name_rejects_other_names(name):
    assert parse_split_name(name) is None


DIRECTORY_NAMES = st.sampled_from(
    [
        *("train", "test", "val_2", "rot_train", "rot_test", "original", "augmented", "gray"),
        *("color", "masks", "unlabeled", "images", "samples", "2024", "0", "1", "clip1", "Okra"),
        *("rot", "Rot", "rot (1)", "rot_aug", "mold"),
    ]
) | st.text("aZ7 _-.(\\\n²٣é葉🍃", min_size=1, max_size=4)
GENERATED_PATHS = st.lists(
    st.tuples(st.lists(DIRECTORY_NAMES, max_size=4), st.sampled_from(["1.jpg", "2.jpg"])).map(
        lambda parts: "/".join([*parts[0], parts[1]])
    ),
    max_size=20,
    unique=True,
)


@given(
    layout=st.sampled_from(LAYOUTS),
    wrappers=st.lists(DIRECTORY_NAMES, max_size=3),
    stem=st.sampled_from(["", "IMG_", "train ", "gray-", "葉"]),
    rng=st.randoms(use_true_random=True),
)
def test_renaming_wrapping_and_reordering_preserve_labels(layout, wrappers, stem, rng):
    outcomes = list(build_layout(layout).items())
    rng.shuffle(outcomes)
    expected = {
        "/".join([*wrappers, *path.split("/")[:-1], f"{stem}{index}.png"]): outcome
        for index, (path, outcome) in enumerate(outcomes)
    }
    assert get_outcomes(label_by_directory(list(expected))) == expected


@given(paths=GENERATED_PATHS, class_depth=st.none() | st.integers(1, 4))
def test_every_generated_path_is_labeled_or_excluded(paths, class_depth):
    files = [SourceFile(path, 1, lambda: b"1") for path in paths]
    outcomes = get_outcomes(label_by_directory(paths, class_depth, files))
    assert outcomes.keys() == set(paths)
    assert get_outcomes(label_by_directory(paths[::-1], class_depth, files)) == outcomes


def test_deep_nesting_does_not_exceed_recursion_limit():
    paths = [f"{name}/{'deep/' * 5000}1.jpg" for name in ("mold", "rot")]
    labeling = label_contents({path: path.encode() for path in paths})
    assert [image.label for image in labeling.images] == ["mold", "rot"]
