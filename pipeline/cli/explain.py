"""`leafproof explain`: saves an attribution heatmap for each image."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

from ..inference.explainers import create_explainer
from ..inference.heatmap import render_heatmap_overlay
from ..inference.predictor import Prediction, Predictor
from ..io.images import DecodedImage, decode_image
from .image_inputs import ImageInputs

PANEL_SIZE_PIXELS = 512  # The longer side of each of the output's two panels.
MAX_STEM_LENGTH = 60


def save_explanations(
    model_path: Path, paths: Sequence[Path], method: str, output_directory: Path
) -> int:
    """Write one JPEG per image to `output_directory`. Return the number of unreadable images."""
    predictor, inputs = Predictor(model_path), ImageInputs(paths)
    explainer, card = create_explainer(predictor, method), predictor.card
    output_directory.mkdir(parents=True, exist_ok=True)

    def decode_and_predict(content: bytes) -> tuple[Prediction, np.ndarray, DecodedImage]:
        pixels = decode_image(content, card.decode_size).pixels
        return predictor.predict(pixels), pixels, decode_image(content, PANEL_SIZE_PIXELS)

    results = inputs.map_files("Explaining", decode_and_predict)
    for path, (prediction, pixels, display_image) in results:
        heatmap = explainer(pixels, card.classes.index(prediction.label))
        width, height = (
            max(PANEL_SIZE_PIXELS * length // max(display_image.original_size), 1)
            for length in display_image.original_size
        )
        stem = f"{Path(path).stem[:MAX_STEM_LENGTH]}.{method}"
        output_path = _find_unused_path(output_directory, stem)
        overlay = render_heatmap_overlay(display_image.pixels, heatmap, (width, height))
        overlay.save(output_path, quality=90)
        abstention_note = "" if prediction.sure else ", not sure"
        print(
            f"{output_path}: {prediction.label}, {prediction.confidence:.1%}{abstention_note}, "
            f"for {path}"
        )
    return inputs.unreadable_count


def _find_unused_path(directory: Path, stem: str) -> Path:
    """Return the first of STEM.jpg, STEM-2.jpg, ... that does not exist in `directory`.

    Images from different directories often have the same name, and no file may be overwritten.
    """
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    candidates = (directory / f"{stem}{suffix}.jpg" for suffix in suffixes)
    return next(path for path in candidates if not path.exists())
