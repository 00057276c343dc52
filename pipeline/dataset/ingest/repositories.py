"""Source directories that are repositories themselves, which DVC cannot hash as a dependency."""

import os
from pathlib import Path
from typing import Any

from ...base.errors import UserError

DVC_MARKERS = {".dvc", ".dvcignore"}


def is_repository(source: Path, project: Path) -> bool:
    """DVC can hash a git repository, but would read all of its history."""
    return (source / ".git").exists() or _find_dvc_marker(source, project) is not None


def require_hashable_sources(params: dict[str, Any]) -> None:
    """Reject a repository that `params` gives to DVC as a dependency."""
    fixes = {
        path: f"Move `{name}` from `sources` to a section `repositories` in params.yaml."
        for name, path in params["sources"].items()
        if name not in params.get("repositories", {})
    } | {
        entry["photos"]: f"Set transfer.{name}.photos to a subdirectory or to an archive."
        for name, entry in params["transfer"].items()
    }
    for path, fix in fixes.items():
        if marker := _find_dvc_marker(Path(path), Path.cwd()):
            raise UserError(f"DVC cannot hash {path}, because of {marker}. {fix}")


def _find_dvc_marker(source: Path, project: Path) -> Path | None:
    """DVC fails on a .dvcignore inside a dependency, and skips a repository inside `project`."""
    for parent in source.resolve().parents:
        if project.resolve() in parent.parents and (parent / ".dvc").is_dir():
            return parent / ".dvc"
    for directory, subdirectories, files in os.walk(source):
        if markers := DVC_MARKERS.intersection([*subdirectories, *files]):
            return Path(directory, min(markers))
        subdirectories[:] = [name for name in subdirectories if name != ".git"]
    return None
