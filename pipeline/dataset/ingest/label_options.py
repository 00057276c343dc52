"""The settings that say how a source's labels are read."""

from pydantic import Field

from ...base.settings import Settings


class LabelOptions(Settings):
    class_depth: int | None = Field(None, ge=1, le=10)  # Directory levels that form a class name.
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None


DEFAULT_LABEL_OPTIONS = LabelOptions()
