"""The attribution methods of `leafproof explain`: class activation maps, LIME and SHAP."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from ..base.errors import UserError
from ..io.images import resize_image
from .cam import ClassActivationMapper
from .predictor import Predictor

SAMPLE_COUNT = 600  # The number of masked images that LIME and SHAP evaluate per explanation.

Explainer = Callable[[np.ndarray, int], np.ndarray]  # (image, class index) -> heatmap


def create_explainer(predictor: Predictor, method: str) -> Explainer:
    """Return the explainer for `method`, which is cam, lime or shap."""
    if method == "cam":
        return ClassActivationMapper(predictor).compute_heatmap
    if find_spec(method) is None:
        raise UserError(
            f"--method {method} requires the package {method}, which is not installed. "
            "Install leafproof with the [explain] extra."
        )
    return partial(_compute_lime_heatmap if method == "lime" else _compute_shap_heatmap, predictor)


def _predict_probabilities(predictor: Predictor, images: np.ndarray) -> np.ndarray:
    return predictor.run(list(images.astype(np.uint8)))["probabilities"]


def _compute_lime_heatmap(predictor: Predictor, image: np.ndarray, label: int) -> np.ndarray:
    from lime.lime_image import LimeImageExplainer
    from skimage.segmentation import slic

    explanation = LimeImageExplainer(random_state=0).explain_instance(
        resize_image(image, predictor.card.input_size),
        partial(_predict_probabilities, predictor),
        labels=[label],
        top_labels=None,
        # The default, each superpixel's mean color, would not mask the color of a lesion.
        hide_color=np.median(image, (0, 1)).astype(np.uint8),
        num_samples=SAMPLE_COUNT,
        segmentation_fn=partial(slic, n_segments=60, start_label=0),
    )
    segment_weights = dict(explanation.local_exp[label])
    return np.asarray(np.vectorize(segment_weights.get)(explanation.segments))


def _compute_shap_heatmap(predictor: Predictor, image: np.ndarray, label: int) -> np.ndarray:
    import shap

    image = resize_image(image, predictor.card.input_size)
    baseline = np.broadcast_to(np.median(image, (0, 1)), image.shape)
    masker = shap.maskers.Image(baseline, image.shape)
    explainer = shap.PartitionExplainer(partial(_predict_probabilities, predictor), masker, seed=0)
    explanation = explainer(image[None], max_evals=SAMPLE_COUNT, outputs=[label], silent=True)
    return np.asarray(explanation.values[0].sum((2, 3)))
