"""Finds a model family by name, builds its network, and saves and loads weights.

A family is a module in this directory that defines `Settings` and `Network`.
"""

import ast
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ..base.errors import UserError, suggest_name
from ..base.serialization import Record, write_atomically
from ..base.source_hash import hash_source_code
from .classifier import Classifier, NetworkSettings

FAMILY_CLASSES = ("Settings", "Network")
METADATA_KEY = "leafproof"
# An override under its old name would never be called, and the model would silently differ.
RENAMED_METHODS = {"initialise": "initialize_weights", "penalty": "compute_penalty"}


@cache
def load_family(family: str) -> ModuleType:
    """Import this family only, so that an edit to another family does not affect it."""
    if family not in _list_modules():
        raise UserError(f"Unknown model family: {family}. {suggest_name(family, list_families())}")
    hash_family(family)  # Before the import, so that the cached hash describes the imported code.
    module = import_module(f".{family}", __package__)
    if missing := [name for name in FAMILY_CLASSES if not hasattr(module, name)]:
        raise UserError(
            f"pipeline/models/{family}.py is not a model family: it does not define "
            f"{' or '.join(missing)}. {suggest_name(family, list_families())}"
        )
    for old_name, new_name in RENAMED_METHODS.items():
        if hasattr(module.Network, old_name) and (
            getattr(module.Network, new_name) is getattr(Classifier, new_name)
        ):
            raise UserError(
                f"pipeline/models/{family}.py defines Network.{old_name}, which is never called. "
                f"Rename it to {new_name}."
            )
    return module


def list_families() -> list[str]:
    """Return the modules that define a top-level class `Network`, without importing them."""
    return [
        name
        for name, path in _list_modules().items()
        if any(
            isinstance(node, ast.ClassDef) and node.name == "Network"
            for node in ast.parse(path.read_bytes(), str(path)).body
        )
    ]


@cache
def hash_family(family: str) -> str:
    return hash_source_code(Path(__file__).with_name(f"{family}.py"))


def _list_modules() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))}


@dataclass(frozen=True)
class NetworkSpec:
    family: str
    options: dict[str, Any]
    # Through this hash, an edit to the family invalidates the stages that read a plan or weights.
    code_hash: Annotated[str, Field(alias="code")]

    def get_settings(self) -> NetworkSettings:
        settings: NetworkSettings = load_family(self.family).Settings(**self.options)
        return settings

    def build(self, num_classes: int) -> Classifier:
        network: Classifier = load_family(self.family).Network(self.get_settings(), num_classes)
        return network


class WeightsHeader(Record):
    network: NetworkSpec
    classes: list[str]


def save_model(model: Classifier, header: WeightsHeader, path: Path) -> None:
    weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    write_atomically(path, save(weights, {METADATA_KEY: header.model_dump_json()}))


def load_model(path: Path) -> tuple[Classifier, WeightsHeader]:
    corrupt_message = f"{path} is corrupt. `dvc checkout --force` restores it."
    try:
        with safe_open(path, "pt") as file:
            header = WeightsHeader.from_json((file.metadata() or {}).get(METADATA_KEY, ""), path)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError, RuntimeError, ValueError:
        raise UserError(corrupt_message) from None
    family = header.network.family
    try:
        model = header.network.build(len(header.classes))
        model.load_state_dict(weights)
    except (RuntimeError, ValueError) as error:
        if header.network.code_hash == hash_family(family):
            raise UserError(corrupt_message) from None
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(
            f"{path} does not fit the family {family}, whose code has changed since training "
            f"({cause}). Run the pipeline to retrain, or revert pipeline/models/{family}.py "
            "and the modules that it imports."
        ) from None
    return model.eval(), header
