"""pretrained.lock, which pins timm's weights to the version that the project first used."""

import json
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import torch
from pydantic import Field

from ..base.errors import UserError
from ..base.serialization import hash_file, write_atomically
from ..base.settings import Settings, read_yaml, require_format
from .hub_client import download_hub_file, find_cached_file

LOCK_PATH = Path("pretrained.lock")
LOCK_FORMAT = 1
SAFETENSORS_FILENAME = "model.safetensors"
PICKLE_FILENAME = "pytorch_model.bin"  # timm's fallback.


class WeightsLock(Settings):
    format: int = Field(ge=1)  # `read_pins` checks the upper bound, LOCK_FORMAT.
    # The commit hash by Hugging Face repository, or the SHA-256 by URL.
    weights: dict[str, Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]]


def read_pins() -> dict[str, str]:
    if not LOCK_PATH.exists():
        return {}
    content = read_yaml(LOCK_PATH)
    require_format(content, LOCK_FORMAT, LOCK_PATH)
    return WeightsLock.parse(content, str(LOCK_PATH)).weights


def pin_weights(new_pins: dict[str, str]) -> None:
    """Add `new_pins` to the lock file. An existing entry is never changed."""
    if new_pins.keys() - (pins := read_pins()).keys():
        lock = {"format": LOCK_FORMAT, "weights": new_pins | pins}
        write_atomically(LOCK_PATH, f"{json.dumps(lock, indent=2, sort_keys=True)}\n".encode())


def resolve_commit(repository: str) -> str:
    """Return the pinned commit, or else that of the main branch: as cached, or on the server."""
    from huggingface_hub.errors import RemoteEntryNotFoundError  # Slow to import.

    if commit := read_pins().get(repository):
        return commit
    try:
        path = (
            find_cached_file(repository, SAFETENSORS_FILENAME)
            or find_cached_file(repository, PICKLE_FILENAME)
            or download_hub_file(repository, SAFETENSORS_FILENAME)
        )
    except RemoteEntryNotFoundError:
        path = download_hub_file(repository, PICKLE_FILENAME)
    return path.parent.name  # The cache stores a file as snapshots/COMMIT/FILENAME.


def verify_url_weights(url: str) -> str:
    """Return the SHA-256 of timm's cached download of `url`, which must match any pinned one."""
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlsplit(url).path).name)
    actual_sha256 = hash_file(path)
    if (expected_sha256 := read_pins().get(url, actual_sha256)) != actual_sha256:
        raise UserError(
            f"{path} must have the SHA-256 {expected_sha256}, got {actual_sha256}. Delete the file "
            f"to download it again, or remove {url} from {LOCK_PATH} to accept the new weights."
        )
    return actual_sha256
