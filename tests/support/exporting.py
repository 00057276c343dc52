"""Separate from `factories`, so that the GPU tests need no ONNX."""

from pipeline.export.abstention import fit_selective_classifier
from pipeline.export.onnx_graph import export_with_model_card
from pipeline.export.quantization import quantize_weights
from pipeline.inference.predictor import ModelCard


def export_model(model, trial, output_directory, classes=None):
    """Write the float32 and int8 ONNX files, and return the float32 file's path."""
    classifier = fit_selective_classifier(model, trial.train, trial.val, 0.2)
    card = ModelCard(
        classes=classes or trial.split.classes,
        decode_size=len(trial.train.get_image(0)),
        input_size=model.size,
        synthetic=False,
        rule=classifier.rule,
        origin={},
    )
    graph = export_with_model_card(classifier, card)
    (output_directory / "model.onnx").write_bytes(graph.SerializeToString())
    (output_directory / "model.int8.onnx").write_bytes(quantize_weights(graph).SerializeToString())
    return output_directory / "model.onnx"
