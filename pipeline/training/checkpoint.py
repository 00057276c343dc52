"""A trial's state after its latest epoch, from which interrupted training resumes."""

import hashlib
import time
import uuid
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from ..base.serialization import write_atomically

FORMAT = 1
DIGEST_BYTES = 32  # The file starts with the SHA-256 of its remaining bytes.


class Checkpoint:
    """Loads `path` if it exists. Without a `path`, only tracks the trial's id and elapsed time."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        content = _read_checkpoint(path) if path and path.exists() else {}
        self.state: dict[str, Any] | None = content.get("state")
        self.trial_id: str = content.get("trial_id", uuid.uuid4().hex)
        self._previous_seconds: float = content.get("elapsed_seconds", 0.0)
        self.start_timer()

    def start_timer(self) -> None:
        self._start_time = time.perf_counter()

    @property
    def elapsed_seconds(self) -> float:
        """The training time of this run and of the interrupted runs before it."""
        return self._previous_seconds + time.perf_counter() - self._start_time

    def save(self, state: dict[str, Any]) -> None:
        if not self.path:
            return
        content = {
            "format": FORMAT,
            "trial_id": self.trial_id,
            "elapsed_seconds": self.elapsed_seconds,
            "state": state,
        }
        torch.save(content, buffer := BytesIO())
        write_atomically(self.path, hashlib.sha256(buffer.getbuffer()).digest() + buffer.getvalue())

    def delete(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


def _read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the content of `path`, or an empty dict if it is corrupt."""
    with path.open("rb") as stream:
        digest, payload = stream.read(DIGEST_BYTES), stream.read()
    try:
        if hashlib.sha256(payload).digest() == digest:
            content: dict[str, Any] = torch.load(BytesIO(payload), "cpu", weights_only=True)
            if content["format"] == FORMAT:
                return content
    except Exception:  # torch.load has no specific exception type for an invalid file.
        pass
    print(f"The checkpoint {path} is corrupt, so training restarts from the first epoch.")
    return {}
