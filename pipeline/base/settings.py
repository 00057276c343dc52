"""Typed settings from YAML. An error names the key, what is allowed, and the value that it got."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from .errors import UserError, suggest_name
from .serialization import require_supported_format


def read_yaml(path: Path) -> dict[str, Any]:
    """Parse YAML 1.2 with the parser that DVC uses, so that both read 1e-5 as a number."""
    try:
        with path.open(encoding="utf-8") as stream:
            content = YAML(typ="safe").load(stream)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        cause = " ".join(str(error).split("To suppress")[0].split())
        raise UserError(f"{path} is not valid YAML: {cause}. Correct that line.") from None
    return require_mapping(content, str(path))


def require_format(content: Mapping[str, Any], current_format: int, path: Path) -> None:
    """Accept a YAML file of any format up to `current_format`. The default format is 1."""
    stored_format = content.get("format") or 1
    if not str(stored_format).isdecimal():
        raise UserError(f"{path}: format must be a positive integer, got {stored_format!r}.")
    require_supported_format(int(stored_format), current_format, path)


def require_mapping(value: object, key_path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        actual = "an empty value" if value is None else repr(value)
        raise UserError(
            f"{key_path} must be a mapping (`name: value` lines, or {{}}), got {actual}."
        )
    return value


def reject_unknown_keys(
    values: Mapping[str, Any], valid_keys: Iterable[str], key_path: str
) -> None:
    valid_keys = set(valid_keys)
    for key in values:
        if key not in valid_keys:
            raise UserError(
                f"{key_path} has an unknown key: {key}. {suggest_name(key, valid_keys)}"
            )


class Settings(BaseModel):
    """Base class of a section's settings. Each subclass is defined beside the code that uses it.

    A field validator raises ValueError("must ..."), and `parse` adds the key and the value. A model
    validator raises a whole clause that names its keys and values.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_value(cls, value: object, info: ValidationInfo) -> object:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation is not bool:
            return _UncoercibleBool(value)
        if isinstance(value, str) and get_origin(annotation) is Literal:  # Ignore case.
            choices = {str(choice): choice for choice in get_args(annotation)}
            return choices.get(value.lower(), value)
        return value

    @classmethod
    def parse(cls, values: object, key_path: str) -> Self:
        """Validate `values`. `key_path` is their location for messages, such as `models.sprout`."""
        reject_unknown_keys(require_mapping(values, key_path), cls.model_fields, key_path)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(_format_validation_errors(error.errors(), key_path)) from None


@dataclass(frozen=True)
class _UncoercibleBool:
    """Makes pydantic report the expected type, where it would convert True to 1."""

    value: bool

    def __repr__(self) -> str:
        return repr(self.value)


def _format_validation_errors(errors: list[ErrorDetails], key_path: str) -> str:
    """Describe the first invalid value. A union has one error for each of its members."""
    first = errors[0]
    location = _format_location(first, key_path)
    if first["type"] == "missing":
        return f"{location} is required. Add it."
    if first["type"] == "extra_forbidden":
        return f"{location} is an unknown key. Remove it."
    requirements = dict.fromkeys(
        _format_requirement(error)
        for error in errors
        if _format_location(error, key_path) == location
    )
    requirement = " or ".join(requirements).replace(" or must be ", " or ")
    if first["type"] == "value_error" and isinstance(first["input"], dict):
        return f"{location}: {requirement}."
    separator = " " if requirement.startswith("must ") else ": "
    return f"{location}{separator}{requirement}, got {first['input']!r}."


def _format_location(error: ErrorDetails, key_path: str) -> str:
    # pydantic also lists the union member that it tried, such as `constrained-int` or `str`.
    keys = [
        str(key)
        for key in error["loc"]
        if isinstance(key, int) or (key.isidentifier() and key not in ("str", "int", "float"))
    ]
    return ".".join([key_path, *keys])


def _format_requirement(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        return error["msg"].removeprefix("Value error, ")
    message = re.sub(r"(, unable to |, got | after validation).*", "", error["msg"])
    return re.sub(r"^\w+ should", "must", message)
