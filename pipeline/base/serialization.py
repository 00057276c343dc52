"""Versioned JSON records, atomic writes and file hashes."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from .errors import UserError

Migration = Callable[[dict[str, Any]], dict[str, Any]]


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Write through a temporary file, so that a kill or a full disk leaves no partial `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


class Record(BaseModel):
    """A stored JSON document. A field's alias, if it has one, is its stored key.

    To change the layout, a subclass increments the default of `format` and appends a migration.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)
    migrations: ClassVar[tuple[Migration, ...]] = ()  # The first converts format 1 to format 2.

    format: int = 1

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json().encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_json(path.read_bytes(), path)

    @classmethod
    def from_json(cls, text: str | bytes, path: Path) -> Self:
        """Parse and migrate `text`. `path` is only used in error messages."""
        current_format = cls.model_fields["format"].default
        try:
            content = json.loads(text)
            require_supported_format(content["format"], current_format, path)
            for migrate in cls.migrations[content["format"] - 1 :]:
                content = migrate(content)
            return cls.model_validate(content | {"format": current_format})
        except ValueError, KeyError, TypeError, AttributeError:
            raise UserError(f"{path} is corrupt. `dvc checkout --force` restores it.") from None


def require_supported_format(stored_format: int, current_format: int, path: Path) -> None:
    if stored_format > current_format:
        raise UserError(
            f"{path} was written by a newer leafproof: its format must be at most "
            f"{current_format}, got {stored_format}. Upgrade leafproof."
        )
