"""External test sets: images from another source, with classes mapped to the project's by name."""

from collections import Counter
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...base.errors import UserError, suggest_name
from ...base.paths import MAPPINGS
from ...base.settings import (
    read_yaml,
    reject_unknown_keys,
    require_format,
    require_mapping,
)
from ...records.audit import AuditRecord
from ...records.transfer_set import TransferSet
from .label_options import LabelOptions
from .labels import normalize_name
from .source_cards import read_source_card
from .sources import require_source

MAPPING_FORMAT = 1


class TransferSettings(LabelOptions):
    photos: str
    # A mapping from external to project class names, or the name of one in data/mappings/.
    classes: dict[str | int, str | int] | str | None = None

    @classmethod
    def parse_and_check(cls, values: object, key_path: str) -> Self:
        """Like `parse`, but also validate the source and the mapping file."""
        settings = cls.parse(values, key_path)
        require_source(source := Path(settings.photos), f"{key_path}.photos")
        if (card := read_source_card(source)) and card.draw:
            raise UserError(
                f"{key_path}.photos must not be a synthetic data set, got {settings.photos!r}."
            )
        settings.load_class_mapping()
        return settings

    def load_class_mapping(self) -> dict[str, str]:
        """Return the project's class name for each external class name that `classes` lists."""
        mapping = self.classes or {}
        entries = _read_mapping_file(mapping) if isinstance(mapping, str) else mapping
        return {str(external): str(project) for external, project in entries.items()}


def _read_mapping_file(name: str) -> dict[Any, Any]:
    valid_names = {path.stem for path in MAPPINGS.glob("*.yaml")}
    if name not in valid_names:
        raise UserError(
            f"{MAPPINGS} has no mapping named {name}. {suggest_name(name, valid_names)}"
        )
    content = read_yaml(path := MAPPINGS / f"{name}.yaml")
    require_format(content, MAPPING_FORMAT, path)
    reject_unknown_keys(content, ("format", "classes"), str(path))
    return require_mapping(content.get("classes"), f"{path}: classes")


def match_classes(
    settings: TransferSettings,
    external_audit: AuditRecord,
    is_in_project: np.ndarray,
    external_groups: np.ndarray,
    project_classes: list[str],
    key_path: str,
) -> TransferSet:
    """Label the external images with `project_classes`, excluding duplicates of project images.

    An external class that is not in the mapping matches the project class of the same name.
    `is_in_project` and `external_groups` are parallel to `external_audit.images`.
    """
    class_counts = Counter(image.label for image in external_audit.images)
    configured_mapping = settings.load_class_mapping()
    # A mapping file is not checked: it may also serve projects that have other classes.
    if isinstance(settings.classes, dict):
        for external_name, project_name in configured_mapping.items():
            _require_class(external_name, list(class_counts), "external test set", key_path)
            _require_class(project_name, project_classes, "project", key_path)
    targets_by_key = {normalize_name(name): target for name, target in configured_mapping.items()}
    project_classes_by_key = {normalize_name(name): name for name in project_classes}
    class_mapping = {}
    for external_name in sorted(class_counts):
        target = targets_by_key.get(normalize_name(external_name), external_name)
        if (target_key := normalize_name(target)) in project_classes_by_key:
            class_mapping[external_name] = project_classes_by_key[target_key]
    if not class_mapping:
        raise UserError(
            f"{key_path} has no class in common with the project. Map its class names, as in "
            f"`classes: {{{min(class_counts)}: {project_classes[0]}}}`."
        )
    mapped_images = {
        index: image
        for index, image in enumerate(external_audit.images)
        if image.label in class_mapping
    }
    images = {index: image for index, image in mapped_images.items() if not is_in_project[index]}
    if not images:
        raise UserError(
            f"{key_path}.photos contains only duplicates of the project's photos. "
            "Use a different source."
        )
    _, groups = np.unique(external_groups[list(images)], return_inverse=True)
    return TransferSet(
        origin=external_audit.origin,
        indices=list(images),
        labels=[project_classes.index(class_mapping[image.label]) for image in images.values()],
        groups=groups.tolist(),
        class_mapping=class_mapping,
        external_only_classes=sorted(class_counts.keys() - class_mapping.keys()),
        project_only_classes=sorted(set(project_classes) - set(class_mapping.values())),
        duplicate_count=len(mapped_images) - len(images),
        excluded_count=len(external_audit.exclusions),
    )


def _require_class(name: str, classes: list[str], dataset_name: str, key_path: str) -> None:
    if normalize_name(name) not in map(normalize_name, classes):
        raise UserError(
            f"{key_path}.classes: {name} is not a class of the {dataset_name}. "
            f"{suggest_name(name, classes)}"
        )
