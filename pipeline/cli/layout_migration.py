"""Migrates the user's edits in a 0.1.0 project, whose modules and symbols have other names."""

import re
from pathlib import Path

from ..base.serialization import write_atomically
from .moved_modules import MOVED_MODULES
from .template import Manifest, back_up_file, compute_checksum

BACKUP_DIRECTORY = "backup-0.1.0"
MODELS_DIRECTORY = "pipeline/models/"
# What a model family could use or override in 0.1.0, as patterns with their replacements.
RENAMED_SYMBOLS = {
    r"\bcpu_forms\b": "cpu_layers",
    r"\bpretrained_file\b": "fetch_pretrained_file",
    r"\bfetching(?=\(|,|\r?$)": "translate_fetch_errors",
    r"(def |\.)fetch(?=\((self)?\))": r"\1fetch_weights",
    r"(def |\.)initialise(?=\()": r"\1initialize_weights",
    r"(def |self\.|super\(\)\.)penalty(?=\()": r"\1compute_penalty",
}


def has_old_layout(manifest: Manifest) -> bool:
    return "pipeline/compression/export.py" in manifest.files


def must_replace(name: str, old: Manifest, new: Manifest) -> bool:
    """Return whether the edited file `name` would break the new code if it were kept.

    Families and their layers are kept: they still run, and stored weights may depend on the edit.
    """
    if name.startswith(MODELS_DIRECTORY) and name in old.files and name in new.files:
        return False
    return name == "dvc.yaml" or name.startswith("pipeline/")


def back_up_edited_file(project: Path, name: str, old: Manifest, new: Manifest) -> str:
    """Save the user's version of `name`, and return a message that says where its code is now."""
    backup_path = _back_up(project, name)
    if name not in old.files:
        return f"leafproof now has its own {name}. Your file is in {backup_path}: rename it."
    moved = MOVED_MODULES.get(name.removeprefix("pipeline/"), [])
    targets = [f"pipeline/{path}" for path in moved] or ([name] if name in new.files else [])
    message = f"You edited {name}. Your version is in {backup_path}, and is no longer used."
    return f"{message} Apply your edit to {' or '.join(targets)}." if targets else message


def rename_model_symbols(project: Path, new: Manifest) -> list[str]:
    """Apply RENAMED_SYMBOLS to the user's own and edited model files, and return messages."""
    messages = []
    for path in sorted((project / MODELS_DIRECTORY).rglob("*.py")):
        name, original = path.relative_to(project).as_posix(), path.read_bytes()
        if compute_checksum(original) == new.files.get(name):
            continue
        content = original
        for pattern, replacement in RENAMED_SYMBOLS.items():
            content = re.sub(pattern.encode(), replacement.encode(), content, flags=re.MULTILINE)
        if content != original:
            backup_path = _back_up(project, name)
            write_atomically(path, content)
            messages.append(f"Updated renamed symbols in {name}. The original is {backup_path}.")
    return messages


def _back_up(project: Path, name: str) -> str:
    backup_path = back_up_file(project / name, project / BACKUP_DIRECTORY / name)
    return backup_path.relative_to(project).as_posix()
