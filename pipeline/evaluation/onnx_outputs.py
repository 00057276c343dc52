"""Runs an exported ONNX file on a subset of the images."""

from pathlib import Path

import numpy as np

from ..base.parallel import map_in_threads
from ..base.progress import track_progress
from ..inference.predictor import OUTPUT_NAMES, Predictor
from ..records.split import ImageSubset


def compute_onnx_outputs(path: Path, subset: ImageSubset) -> dict[str, np.ndarray]:
    """Return each output by name, with one row per image of `subset`.

    The batch size is 1, as in `leafproof predict`, so that near ties resolve identically.
    """
    predictor = Predictor(path, threads=1)
    output_stream = map_in_threads(
        lambda index: predictor.run([subset.get_image(index)]), range(len(subset))
    )
    batches = list(track_progress(f"Scoring {path.name}", len(subset), output_stream, leave=False))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in OUTPUT_NAMES}
