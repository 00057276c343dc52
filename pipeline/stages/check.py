"""Validates params.yaml before any work. Its output is constant, so it causes no rerun."""

from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.params import read_params
from ..base.paths import CHECKED, TRANSFER_PLACEHOLDER
from ..base.process import run_stage
from ..base.serialization import write_atomically
from ..dataset.ingest.audit import DataSettings
from ..dataset.ingest.catalog import check_sources
from ..dataset.ingest.corrections_file import read_corrections
from ..dataset.ingest.repositories import require_hashable_sources
from ..dataset.ingest.sources import require_source, require_utf8_names
from ..dataset.ingest.transfer import TransferSettings
from ..dataset.splitting.splitter import SplitSettings
from ..evaluation.perturbations import RobustnessSettings
from ..experiments.plans import build_model_plans
from ..experiments.runner import is_ray_enabled
from ..experiments.study_plans import parse_studies
from ..export.abstention import ExportSettings
from ..pruning import Pruner
from ..report.published import PublishedResults
from ..report.selection import RecommendSettings
from ..runtime.device import select_device
from ..training.augmentation import validate_policy

# The classes are not known yet, and a network is smallest with two.
MIN_NUM_CLASSES = 2


def check_params(params: dict[str, Any]) -> None:
    data_settings = DataSettings.parse(params["data"], "data")
    stored_size = data_settings.size
    SplitSettings.parse(params["split"], "split")
    RobustnessSettings.parse(params["robustness"], "robustness")
    ExportSettings.parse(params["export"], "export")
    PublishedResults.parse(params.get("published", {}), "published")
    RecommendSettings.parse(params.get("recommend", {}), "recommend")
    for name, steps in params["augment"].items():
        validate_policy(name, steps, stored_size)
    model_plans = build_model_plans(params)
    plans = {f"models.{name}": plan for name, plan in model_plans.items()} | {
        f"studies.{name}[{case.label}]": case.plans[0]
        for name, study in parse_studies(params).items()
        for case in study.cases
    }
    for key_path, plan in plans.items():
        if (input_size := plan.network.options["size"]) > stored_size:
            raise UserError(
                f"{key_path}.size must be at most data.size ({stored_size}), got {input_size}. "
                "Raise data.size, or lower the model's size."
            )
        validate_policy(plan.policy.name, plan.policy.steps, input_size)
    for name, entry in params["prune"].items():
        Pruner(model_plans[name].network.build(MIN_NUM_CLASSES), entry, f"prune.{name}")
    if unlabeled_source := params["sources"].get("unlabeled"):
        require_source(Path(unlabeled_source), "sources.unlabeled")
        require_utf8_names(Path(unlabeled_source))
    if corrections_path := params["sources"].get("corrections"):
        read_corrections(Path(corrections_path))
    check_sources(params["sources"], data_settings)
    require_hashable_sources(params)
    for name, entry in params["transfer"].items():
        TransferSettings.parse_and_check(entry, f"transfer.{name}")
    select_device()
    is_ray_enabled()
    for plan in {repr(plan.network): plan for plan in plans.values()}.values():
        plan.network.build(MIN_NUM_CLASSES)  # A standard network can reject its input size.
        plan.network.get_settings().fetch_weights()


def main() -> None:
    check_params(read_params())
    write_atomically(CHECKED, b"params.yaml is valid\n")
    write_atomically(TRANSFER_PLACEHOLDER, b"One directory per external test set.\n")


if __name__ == "__main__":
    run_stage(main)
