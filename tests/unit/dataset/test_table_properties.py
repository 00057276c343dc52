import csv
import io
import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from pipeline.base.errors import UserError
from pipeline.dataset.ingest.label_options import LabelOptions
from pipeline.dataset.ingest.tables.labeling import label_by_embedded_tables
from pipeline.io.files import SourceFile

NAMES = [f"f{index}.jpg" for index in range(8)]
IMAGE_PATHS = [f"images/{name}" for name in NAMES]
LABEL_CELLS = ["rust", "Rust", "scab", "rust scab", "scab;rust", "Pepper, bell", ""]
COLUMN_CELLS = {
    "label": ["0", "1", "1.0", "2"],
    "class": LABEL_CELLS,
    "species": ["oak", "elm"],
    "disease": ["0", "1"],
    "healthy": ["0", "1"],
    "pest": ["0", "1", ""],
    "plant": ["1", "2", "3", ""],
    "tree": ["Oak", "Elm"],
    "plot": ["A", "B"],
    "leaf": ["1", "2", ""],
    "partition": ["train", "test", ""],
}
WORDS = [*NAMES[:3], *COLUMN_CELLS, *LABEL_CELLS, "path", "0", "1", "[1]", "{", "²", "/", ".."]
CELLS = st.sampled_from(WORDS) | st.text(max_size=4)
KEYS = st.sampled_from([*WORDS, "data", "annotations", "result", "value", "choices", "names"])
JSON_VALUES = st.recursive(
    st.none() | st.integers(0, 2) | CELLS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=8,
)


def format_csv(rows):
    stream = io.StringIO()
    csv.writer(stream).writerows(rows)
    return stream.getvalue().encode()


def label_images(documents, **options):
    files = [
        SourceFile(path, len(data), lambda data=data: data) for path, data in documents.items()
    ]
    labeling = label_by_embedded_tables(files, IMAGE_PATHS, LabelOptions(**options))
    if labeling:
        used_paths = [image.path for image in labeling.images]
        excluded_paths = [path for path in IMAGE_PATHS if path in labeling.exclusions]
        assert sorted(used_paths + excluded_paths) == IMAGE_PATHS
    return labeling


@st.composite
def generate_table(draw):
    names = draw(st.lists(st.sampled_from(list(COLUMN_CELLS)), min_size=1, max_size=5, unique=True))
    row = st.tuples(*(st.sampled_from(COLUMN_CELLS[name]) for name in names))
    paths = NAMES[: draw(st.integers(3, 8))] + draw(st.lists(st.sampled_from(NAMES), max_size=2))
    return [("file", *names), *((path, *draw(row)) for path in paths)]


@given(generate_table(), st.randoms(use_true_random=False))
def test_order_of_rows_and_columns_does_not_change_the_result(table, rng):
    def get_result(rows):
        with suppress(UserError):
            return label_images({"labels.csv": format_csv(rows)})
        return "rejected"

    header, *rows = table
    column_order = rng.sample(range(len(header)), len(header))
    shuffled_rows = [header, *rng.sample(rows, len(rows))]
    shuffled_table = [[row[index] for index in column_order] for row in shuffled_rows]
    assert get_result(shuffled_table) == get_result(table)


@given(
    st.sampled_from([".csv", ".txt", ".json", ".jsonl", ".xml"]),
    st.binary(max_size=40)
    | st.lists(st.lists(CELLS, max_size=4), max_size=5).map(format_csv)
    | generate_table().map(format_csv)
    | JSON_VALUES.map(lambda value: json.dumps(value).encode()),
    JSON_VALUES,
    st.dictionaries(st.sampled_from(["path_column", "label_column", "group_column"]), CELLS),
)
def test_any_input_gives_a_result_or_a_user_error(suffix, data, name_map, options):
    documents = {f"train{suffix}": data, "classes.json": json.dumps(name_map).encode()}
    for column_options in ({}, options):
        with suppress(UserError):
            label_images(documents, **column_options)
