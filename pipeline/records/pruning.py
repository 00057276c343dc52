"""models/NAME-pruned/pruning.json: the removed blocks and their effect."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from ..base.serialization import Record


@dataclass(frozen=True)
class NetworkMetrics:
    """A network's size, and its validation scores before fine-tuning."""

    macs: int
    parameters: int
    val_accuracy: float
    val_loss: float


@dataclass(frozen=True)
class BlockRemoval:
    stage: int  # From 1.
    block: int  # From 1, among the stage's removable blocks in the unpruned model.
    after: NetworkMetrics


class PruningRecord(Record):
    settings: dict[str, Any]  # Only the keys that params.yaml sets.
    unpruned: Annotated[NetworkMetrics, Field(alias="whole")]
    removals: list[BlockRemoval]  # In order of removal.
    seconds: float

    def list_steps(self) -> list[tuple[NetworkMetrics, BlockRemoval]]:
        """Return each removal, paired with the metrics before it."""
        before = [self.unpruned, *(removal.after for removal in self.removals)]
        return list(zip(before, self.removals, strict=False))
