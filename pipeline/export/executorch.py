"""Exports an ExecuTorch program with the calibration and abstention of a model's ONNX file."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from ..base.errors import UserError
from ..base.paths import ModelFiles
from ..base.serialization import write_atomically
from ..inference.predictor import OUTPUT_NAMES, Predictor
from ..io.images import resize_image
from ..models.registry import load_model
from .abstention import RelativeMahalanobis, SelectiveClassifier
from .onnx_graph import summarize_error

MODEL_FILES = ModelFiles("NAME")
PROGRAM_NAME = "model.pte"
TOLERANCE = 1e-3  # Relative to an output's largest magnitude, or to 1 if that is greater.
VERIFICATION_GRID_SIZES = (1, 4, 16, 64)  # Of random images, from one color to fine noise.
ONNX_HINT = "The ONNX file also runs on phones, with ONNX Runtime Mobile."
FAMILY_HINT = (
    "For a family that you wrote or edited, run `python -m pipeline export` in its project."
)


class _MobileClassifier(SelectiveClassifier):
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        probabilities, sure, ood_scores, features = super().forward(images)
        # ExecuTorch's Android API cannot read a bool tensor.
        return probabilities, sure.float(), ood_scores, features


def export_executorch(onnx_path: Path, output_directory: Path) -> Path:
    """Write the program, labels.txt and the model card, and return the program's path."""
    if find_spec("executorch") is None:
        raise UserError("--target executorch needs the package executorch: pip install executorch")
    predictor = Predictor(onnx_path)
    files = {
        output_directory / MODEL_FILES.labels.name: predictor.card.format_labels().encode(),
        output_directory / "model.json": predictor.card.model_dump_json(indent=2).encode() + b"\n",
    }
    program_path = output_directory / PROGRAM_NAME
    for path, content in files.items():
        if path.exists() and not program_path.exists() and path.read_bytes() != content:
            raise UserError(f"{path} would be overwritten. Set --output to a new directory.")
    classifier = _load_classifier(predictor)
    try:
        files[program_path] = _compile_program(classifier)
        difference = _compute_max_difference(files[program_path], predictor)
    except Exception as error:  # The compiler and the runtime have no common exception class.
        raise UserError(
            f"{onnx_path} cannot be exported to ExecuTorch ({summarize_error(error)}). {ONNX_HINT}"
        ) from error
    if not difference <= TOLERANCE:  # Also true for NaN.
        raise UserError(
            f"The outputs of {PROGRAM_NAME} must differ from those of {onnx_path} by at most "
            f"{TOLERANCE}, got {difference:.2g}. If the weights beside it are from another run, "
            f"run the pipeline again. {FAMILY_HINT} {ONNX_HINT}"
        )
    for path, content in files.items():
        write_atomically(path, content)
    return program_path


def _load_classifier(predictor: Predictor) -> _MobileClassifier:
    """Rebuild the module from which the ONNX file was exported, without refitting anything."""
    weights_path = predictor.path.with_name(MODEL_FILES.weights.name)
    if predictor.path.name != MODEL_FILES.onnx.name or not weights_path.is_file():
        raise UserError(
            f"--target executorch needs {MODEL_FILES.onnx} with {weights_path.name} beside it, "
            f"got {predictor.path}."
        )
    try:
        model, _ = load_model(weights_path)
    except UserError as error:
        raise UserError(f"{error} {FAMILY_HINT}") from None
    return _MobileClassifier(model, _read_ood_scorer(predictor.path), predictor.card.rule).eval()


def _read_ood_scorer(onnx_path: Path) -> RelativeMahalanobis:
    """The graph's names are arbitrary, so the arrays are found by their order of use."""
    graph = onnx.load(onnx_path).graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    input_names = [name for node in graph.node for name in node.input if name in initializers]
    return RelativeMahalanobis(
        *(numpy_helper.to_array(initializers[name]) for name in input_names[-4:])
    )


def _compile_program(classifier: _MobileClassifier) -> bytes:
    # torchao, which ExecuTorch imports, logs a deprecation warning there.
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    size = classifier.model.size
    example_input = torch.zeros((1, size, size, 3), dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):
        exported = torch.export.export(classifier, (example_input,))
        lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
        return bytes(lowered.to_executorch().buffer)


def _compute_max_difference(program: bytes, predictor: Predictor) -> float:
    """Run both files on seeded random images, and compare all of their outputs."""
    with warnings.catch_warnings(action="ignore"):  # It warns that its API is experimental.
        from executorch.runtime import Runtime

    method = Runtime.get().load_program(program).load_method("forward")
    rng, rule = np.random.default_rng(0), predictor.card.rule
    differences: list[float] = []
    for grid_size in VERIFICATION_GRID_SIZES:
        grid = rng.integers(0, 256, (grid_size, grid_size, 3), np.uint8)
        image = resize_image(grid, predictor.card.input_size)
        tensors = method.execute([torch.tensor(image[None])])
        actual = dict(zip(OUTPUT_NAMES, (tensor.numpy() for tensor in tensors), strict=True))
        expected = predictor.run([image])
        # Rounding can flip `sure` at a threshold, so it must follow the program's own scores.
        is_confident = actual["probabilities"].max() >= rule.min_confidence
        expected["sure"] = is_confident & (actual["strangeness"] <= rule.max_ood_score)
        for name, values in expected.items():
            differences.append(np.abs(actual[name] - values).max() / max(np.abs(values).max(), 1))
    return float(np.max(differences))
