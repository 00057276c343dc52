"""The pyfunc loader module of a registered model."""

import pandas
from mlflow.exceptions import MlflowException

from ..inference.predictor import Predictor
from ..io.images import UnreadablePhoto


class ServedModel:
    def __init__(self, onnx_path: str) -> None:
        self.predictor = Predictor(onnx_path)

    def predict(self, model_input: pandas.DataFrame) -> pandas.DataFrame:
        """Return one row for each encoded image in the column `photo`."""
        rows = []
        for row_number, encoded_image in enumerate(model_input["photo"], 1):
            try:
                # Pass only bytes: Predictor would open a string as a path on the server.
                prediction = self.predictor.predict(bytes(encoded_image))
            except UnreadablePhoto as error:
                message = f"Cannot read photo {row_number}: {error}."
                raise MlflowException.invalid_parameter_value(message) from None
            rows.append((prediction.label, round(prediction.confidence, 4), prediction.sure))
        return pandas.DataFrame(rows, columns=["label", "confidence", "sure"])


_load_pyfunc = ServedModel  # The entry point that MLflow calls.
