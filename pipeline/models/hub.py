"""Downloads and caches pretrained weights."""

import urllib.error
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from ..base.errors import UserError
from ..base.http_retry import RequestError
from ..base.serialization import hash_file
from .hub_client import download_hub_file, find_cached_file

WEIGHTS_FILENAME = "model.safetensors"
SCRATCH_HINT = "To train from scratch instead, set `pretrained: false`."
# By repository and SHA-256: the commit that holds these weights.
PINNED_COMMITS = {
    (
        "timm/mobilenetv3_small_100.lamb_in1k",
        "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
    ): "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
}


@contextmanager
def translate_fetch_errors(name: str) -> Iterator[None]:
    """Convert any error in fetching the pretrained weights `name` to a UserError."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each hub client also propagates its HTTP library's exceptions.
        raise UserError(
            f"The pretrained weights {name} cannot be fetched: {_describe_error(error)} "
            f"{SCRATCH_HINT}"
        ) from error


def fetch_pretrained_file(name: str, sha256: str) -> Path:
    """Return the verified weights file of `name`, a Hugging Face `REPOSITORY[@COMMIT]`."""
    repository, _, commit = name.partition("@")
    revision = commit or PINNED_COMMITS.get((repository, sha256), "main")
    with translate_fetch_errors(name):
        # The cache may hold the same weights under another commit of the main branch.
        path = find_cached_file(repository, WEIGHTS_FILENAME)
        if path and hash_file(path) == sha256:
            return path
        path = download_hub_file(repository, WEIGHTS_FILENAME, revision)
    if (actual_sha256 := hash_file(path)) != sha256:
        raise UserError(
            f"{path} is corrupt or has changed: its SHA-256 must be {sha256}, got {actual_sha256}. "
            f"Delete the file that it links to, and run once with internet access. {SCRATCH_HINT}"
        )
    return path


def _describe_error(error: BaseException) -> str:
    """Return the cause and the fix. An exception's own message may quote a token or signed URL."""
    from huggingface_hub import errors  # Slow to import.

    match error:
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _describe_error(error.__cause__)
        case errors.OfflineModeIsEnabled():
            return "they are not cached, and HF_HUB_OFFLINE is set. Run once without it."
        case errors.FileMetadataError():
            return "the server is not a Hugging Face endpoint. Check HF_ENDPOINT and any proxy."
        case errors.HfHubHTTPError() if error.response.status_code == HTTPStatus.NOT_FOUND:
            return (
                "the server lacks the repository, the commit or the file (HTTP 404). "
                "Check the commit hash and HF_ENDPOINT."
            )
        case errors.HfHubHTTPError():
            request_error = RequestError(error.response.status_code, error.response.headers)
        case urllib.error.HTTPError():
            request_error = RequestError(error.code, dict(error.headers.items()))
        case RequestError():
            request_error = error
        case _:
            cause = getattr(error, "strerror", None) or type(error).__name__
            return (
                f"the download or the cache failed ({cause}). Run once with internet access, and "
                "check HF_ENDPOINT and HF_TOKEN if they are set."
            )
    fix = request_error.suggest_fix(is_hugging_face=not isinstance(error, urllib.error.HTTPError))
    return f"{request_error.describe_cause()}. {fix}"
