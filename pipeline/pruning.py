"""Layer pruning: removes entire blocks from a trained model, and plans its fine-tuning."""

import copy
import time
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import nn
from torch.optim.swa_utils import update_bn

from .base.errors import UserError
from .base.settings import Settings
from .models.classifier import Classifier, Count, resize_batch
from .models.complexity import count_operations, count_parameters
from .records.pruning import BlockRemoval, NetworkMetrics, PruningRecord
from .records.split import ImageSubset
from .runtime.forward import compute_outputs
from .training.config import EpochCount, LearningRate, Plan

MAX_VALIDATION_IMAGES = 512
MAX_BATCH_NORM_IMAGES = 128
BATCH_NORM_BATCH_SIZE = 32

# A value up to 1 is a fraction of the unpruned model's count. A larger one is an absolute count.
Budget = Annotated[float, Field(gt=0)]


class BlockIndex(NamedTuple):
    stage: int
    block: int  # Within the stage. Block 0 changes the shape, so it is never removed.


class PruningResult(NamedTuple):
    model: Classifier  # Not yet fine-tuned.
    record: PruningRecord


class PruneSettings(Settings):
    keep: list[Count] | None = None
    macs: Budget | None = None
    parameters: Budget | None = None
    epochs: EpochCount | None = None
    learning_rate: LearningRate | None = None

    @model_validator(mode="after")
    def _require_keep_or_budget(self) -> Self:
        if (self.keep is None) == (not self.get_budgets()):
            actual = "neither" if self.keep is None else "both"
            raise ValueError(
                f"either keep or a budget (macs, parameters) must be set, got {actual}"
            )
        return self

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def get_budgets(self) -> dict[str, float]:
        return self.model_dump(include={"macs", "parameters"}, exclude_none=True)

    def build_fine_tuning_plan(self, plan: Plan, train_image_count: int) -> Plan:
        """Return `plan` with these settings' epochs (by default, half) and learning rate."""
        overrides = {
            "epochs": self.epochs or max(plan.recipe.resolve_epochs(train_image_count) // 2, 1),
            "learning_rate": self.learning_rate or plan.recipe.learning_rate,
        }
        return plan.model_copy(update={"recipe": plan.recipe.model_copy(update=overrides)})


class Pruner:
    """Prunes `model` as `entry`, the value at `key_path` in params.yaml, specifies.

    The constructor raises UserError for settings that the model cannot satisfy.
    """

    def __init__(self, model: Classifier, entry: object, key_path: str) -> None:
        self.model = model
        self.key_path = key_path
        self.settings = PruneSettings.parse(entry, key_path)
        block_counts = _count_removable_blocks(model)
        if not any(block_counts):
            raise UserError(f"{key_path}: the model has no removable blocks. Remove the entry.")
        keep = self.settings.keep
        if keep is None:
            keep = [0] * len(block_counts)
        elif (
            len(keep) != len(block_counts)
            or keep == block_counts
            or any(count > limit for count, limit in zip(keep, block_counts, strict=True))
        ):
            raise UserError(
                f"{key_path}.keep must have one count per stage, each at most the model's "
                f"{block_counts} removable blocks and at least one lower, got {keep}."
            )
        self.removable_blocks = [
            BlockIndex(stage, block)
            for stage, (keep_count, block_count) in enumerate(zip(keep, block_counts, strict=True))
            for block in range(keep_count + 1, block_count + 1)
        ]
        self.limits = self._resolve_limits()

    def _resolve_limits(self) -> dict[str, float]:
        """Convert each budget to an absolute count, and check that pruning can reach it."""
        if not (budgets := self.settings.get_budgets()):
            return {}
        unpruned = _compute_complexity(self.model)
        minimum = _compute_complexity(remove_blocks(self.model, self.removable_blocks))
        limits = {
            name: budget * unpruned[name] if budget <= 1 else budget
            for name, budget in budgets.items()
        }
        for name, limit in limits.items():
            if limit < minimum[name]:
                min_fraction = np.ceil(100 * minimum[name] / unpruned[name]) / 100
                raise UserError(
                    f"{self.key_path}.{name} must be at least {minimum[name]:,} (a fraction of "
                    f"{min_fraction:g}), the count without any removable block, "
                    f"got {budgets[name]:,.12g}."
                )
        return limits

    def prune(self, train: ImageSubset, val: ImageSubset) -> PruningResult:
        """Remove blocks greedily, each time the one with the lowest loss increase per saving."""
        start_time = time.perf_counter()
        evaluator = CandidateEvaluator(self.model, train, val)
        current = unpruned = evaluator.evaluate_removal([])
        removed_blocks: list[BlockIndex] = []
        removals = []
        while candidates := self._list_candidates(removed_blocks, current):
            metrics = {
                block: evaluator.evaluate_removal([*removed_blocks, block]) for block in candidates
            }
            costs = {
                block: self._compute_loss_per_saving(current, metrics[block])
                for block in candidates
            }
            best = min(costs, key=costs.__getitem__)
            current = metrics[best]
            removed_blocks.append(best)
            removals.append(BlockRemoval(stage=best.stage + 1, block=best.block, after=current))
        if not removed_blocks:
            budgets = ", ".join(
                f"{name}: {budget:,.12g}" for name, budget in self.settings.get_budgets().items()
            )
            raise UserError(
                f"{self.key_path} must set a budget below the unpruned model's {unpruned.macs:,} "
                f"MACs or {unpruned.parameters:,} parameters, got {budgets}."
            )
        record = PruningRecord(
            settings=self.settings.to_dict(),
            unpruned=unpruned,
            removals=removals,
            seconds=time.perf_counter() - start_time,
        )
        return PruningResult(remove_blocks(self.model, removed_blocks), record)

    def _list_candidates(
        self, removed_blocks: list[BlockIndex], metrics: NetworkMetrics
    ) -> list[BlockIndex]:
        """Return the blocks to try next, or an empty list when pruning is complete."""
        remaining = [block for block in self.removable_blocks if block not in removed_blocks]
        if not self.limits:  # `keep` determines the blocks, which are removed last to first.
            return remaining[-1:]
        return remaining if self._list_exceeded_limits(metrics) else []

    def _list_exceeded_limits(self, metrics: NetworkMetrics) -> list[str]:
        return [name for name, limit in self.limits.items() if getattr(metrics, name) > limit]

    def _compute_loss_per_saving(self, before: NetworkMetrics, after: NetworkMetrics) -> float:
        """Divide the loss increase by the fraction saved, summed over the exceeded limits."""
        saving = sum(
            1 - getattr(after, name) / getattr(before, name)
            for name in self._list_exceeded_limits(before)
        )
        return (after.val_loss - before.val_loss) / (saving or 1)

    def build_fine_tuning_plan(
        self, plan: Plan, pruned_model: Classifier, train_image_count: int
    ) -> Plan:
        """Return the fine-tuning plan, with the block counts of `pruned_model`."""
        options = plan.network.options | {"blocks": _count_removable_blocks(pruned_model)}
        network = replace(plan.network, options=options)
        fine_tuning_plan = self.settings.build_fine_tuning_plan(plan, train_image_count)
        return fine_tuning_plan.model_copy(update={"network": network})


class CandidateEvaluator:
    """Evaluates a model without some of its blocks, on a fixed sample of validation images."""

    def __init__(self, model: Classifier, train: ImageSubset, val: ImageSubset) -> None:
        rng = np.random.default_rng(0)
        self.model = model
        self.val = val.select(rng.permutation(len(val))[:MAX_VALIDATION_IMAGES])
        train_indices = rng.permutation(len(train))[:MAX_BATCH_NORM_IMAGES]
        images = torch.from_numpy(train.get_images(train_indices)).to(model.gain.device)
        batch_count = max(len(images) // BATCH_NORM_BATCH_SIZE, 1)
        self.train_batches = resize_batch(images, model.size).tensor_split(batch_count)

    def evaluate_removal(self, removed_blocks: list[BlockIndex]) -> NetworkMetrics:
        model = remove_blocks(self.model, removed_blocks)
        # Recompute the BatchNorm statistics: stale ones inflate the loss after any removal.
        update_bn(self.train_batches, model)
        outputs = compute_outputs(model, self.val)
        return NetworkMetrics(
            **_compute_complexity(model), val_accuracy=outputs.accuracy, val_loss=outputs.loss
        )


def remove_blocks(model: Classifier, removed_blocks: list[BlockIndex]) -> Classifier:
    """Return a copy of `model` without `removed_blocks`.

    A stage's removable blocks have the same structure, so the copy's state dict loads into a
    network that is built with fewer blocks.
    """
    pruned_model = copy.deepcopy(model)
    for stage_index, stage in enumerate(model.stages.children()):
        remaining_blocks = [
            copy.deepcopy(block)
            for block_index, block in enumerate(stage.children())
            if BlockIndex(stage_index, block_index) not in removed_blocks
        ]
        pruned_model.stages[stage_index] = nn.Sequential(*remaining_blocks)
    return pruned_model


def _count_removable_blocks(model: Classifier) -> list[int]:
    return [len(list(stage.children())) - 1 for stage in model.stages.children()]


def _compute_complexity(model: Classifier) -> dict[str, int]:
    return {"macs": count_operations(model).macs, "parameters": count_parameters(model)}
