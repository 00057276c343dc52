"""Converts JSON, JSON Lines, Label Studio's JSON and CVAT's XML to the records of a table."""

import json
from collections import defaultdict
from typing import Any
from xml.etree import ElementTree

from ....base.errors import UserError
from .header import is_image_path

Record = dict[str, str]  # A row's cells, by column name. A list is stored as JSON.


def parse_json_records(path: str, text: str) -> list[Record]:
    try:
        if path.lower().endswith(".jsonl"):
            content = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Export it again.") from None
    try:
        return [
            {_format_cell(name): _format_cell(value) for name, value in record.items()}
            for item in _list_items(content)
            for record in (_expand_task(item) if _is_label_studio_task(item) else [item])
        ]
    except AttributeError, KeyError, TypeError:
        raise UserError(
            f"{path} must be a list with one object per photo, an object that maps paths to "
            "labels, or a Label Studio export. Convert it to one of these, or to CSV."
        ) from None


def parse_cvat_xml(path: str, data: bytes) -> list[Record]:
    """Return a record per image. Its tags are the label, and their attributes are columns."""
    try:
        images = ElementTree.fromstring(data).findall("image")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}. Export it again.") from None
    if not any(image.find("tag") is not None for image in images):
        raise UserError(
            f'{path} must be a "CVAT for images" export with <tag> elements, got none. '
            "Boxes and polygons are not read: add a tag to each photo."
        )
    return [
        {item.get("name", ""): item.text or "" for item in image.findall("tag/attribute")}
        | {
            "path": image.get("name", ""),
            "label": _format_cell([tag.get("label", "") for tag in image.findall("tag")]),
            "cvat_subset": image.get("subset", ""),
        }
        for image in images
    ]


def _list_items(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    if content and all(map(is_image_path, content)):
        return [
            {"path": path} | (value if isinstance(value, dict) else {"label": value})
            for path, value in content.items()
        ]
    raise TypeError


def _is_label_studio_task(item: Any) -> bool:
    return isinstance(item.get("data"), dict) and "annotations" in item


def _expand_task(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a record per annotation, as in the CSV export. Predictions are not labels."""
    records = []
    for annotation in task["annotations"]:
        if annotation.get("was_cancelled"):
            continue
        choices: dict[str, list[str]] = defaultdict(list)
        for result in annotation.get("result", []):
            value = result.get("value", {})
            choices[result.get("from_name", "choice")] += value.get("choices", [])
            for levels in value.get("taxonomy", []):
                choices[result["from_name"]].append(" ".join(levels))
        metadata = {"annotation_id": annotation.get("id"), "annotator": ""}
        controls = {name: labels for name, labels in choices.items() if labels}
        records.append(task["data"] | metadata | controls)
    return records or [task["data"]]


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can hold unpaired surrogates.
