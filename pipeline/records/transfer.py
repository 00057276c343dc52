"""models/NAME/transfer-SET.json: a model's scores on an external test set."""

from typing import Annotated

from pydantic import Field

from ..base.serialization import Record
from .scores import Estimate


class TransferRecord(Record):
    accuracy: Estimate
    # With predictions restricted to the classes of the external test set.
    shared_class_accuracy: Annotated[Estimate, Field(alias="among_shared")]
