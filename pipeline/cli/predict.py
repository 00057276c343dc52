"""`leafproof predict`: streams predictions to standard output, and messages to standard error."""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..inference.predictor import Prediction, Predictor
from ..io.csv_writer import write_csv
from .image_inputs import ImageInputs

PredictionStream = Iterator[tuple[str, Prediction]]  # (image path, prediction)


def print_predictions(
    model_path: Path, paths: Sequence[Path], output_format: str, top_k: int
) -> int:
    """Print each image's `top_k` most probable classes. Return the number of unreadable images."""
    # Each thread decodes and classifies one image, which uses the cores better than batching.
    predictor, inputs = Predictor(model_path, threads=1), ImageInputs(paths)
    if predictor.card.synthetic:
        print("This model was trained on synthetic leaves only.", file=sys.stderr)
    predictions = inputs.map_files("Predicting", predictor.predict)
    top_k = min(top_k, len(predictor.card.classes))
    if output_format == "csv":
        _print_csv(predictions, top_k)
    elif output_format == "json":
        _print_json(predictions, top_k)
    else:
        label_width = max(map(len, ["label", *predictor.card.classes]))
        _print_table(predictions, top_k, label_width)
    return inputs.unreadable_count


def _list_top_classes(prediction: Prediction, top_k: int) -> list[dict[str, Any]]:
    return [
        {"label": label, "confidence": round(probability, 4)}
        for label, probability in list(prediction.probabilities.items())[:top_k]
    ]


def _print_csv(predictions: PredictionStream, top_k: int) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # The CSV must preserve every path and class name.
    columns = ["path", "label", "confidence", "sure"]
    columns += [f"{key}_{rank}" for rank in range(2, top_k + 1) for key in ("label", "confidence")]

    def build_row(path: str, prediction: Prediction) -> dict[str, object]:
        top_class, *runners_up = _list_top_classes(prediction, top_k)
        row: dict[str, object] = {"path": path, **top_class, "sure": str(prediction.sure).lower()}
        for rank, runner_up in enumerate(runners_up, 2):
            row |= {f"{key}_{rank}": value for key, value in runner_up.items()}
        return row

    rows = (build_row(path, prediction) for path, prediction in predictions)
    write_csv(sys.stdout, columns, rows)


def _print_json(predictions: PredictionStream, top_k: int) -> None:
    print("[", end="")
    for index, (path, prediction) in enumerate(predictions):
        top_class, *runners_up = _list_top_classes(prediction, top_k)
        record = {"path": path, **top_class, "sure": prediction.sure}
        if runners_up:
            record["runners_up"] = runners_up
        print("," if index else "", json.dumps(record), sep="\n  ", end="")
    print("\n]")


def _print_table(predictions: PredictionStream, top_k: int, label_width: int) -> None:
    print(f"{'label':{label_width}}  confidence  sure  path")
    for path, prediction in predictions:
        first_line_suffix = f"  {'yes' if prediction.sure else 'no':4}  {path}"
        for index, entry in enumerate(_list_top_classes(prediction, top_k)):
            suffix = first_line_suffix if index == 0 else ""
            print(f"{entry['label']:{label_width}}  {entry['confidence']:10.1%}{suffix}")
