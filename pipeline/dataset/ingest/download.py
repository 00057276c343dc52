"""Resumable downloads, verified by checksum and stored in a cache that all projects share."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import requests
from filelock import FileLock

from ...base.errors import UserError
from ...base.http_retry import RequestError, RetrySchedule
from ...base.paths import get_user_cache_directory
from ...base.progress import track_progress
from ...base.serialization import hash_file
from .source_cards import RemoteFile

TIMEOUT_SECONDS = 60
CHUNK_BYTES = 2**16
HUGGING_FACE_ENDPOINT = "https://huggingface.co"
HUGGING_FACE_URL = re.compile(r"https://(?:huggingface|hf)\.co(?P<path>/.*)", re.IGNORECASE)


def download_file(remote: RemoteFile) -> Path:
    """Return the path of `remote` in the cache, and download it first if it is missing."""
    cache_key = remote.sha256 or hashlib.sha256(remote.url.encode()).hexdigest()
    cache_path = get_user_cache_directory() / cache_key.lower()
    with FileLock(cache_path.with_suffix(".lock")):
        if not cache_path.exists():
            partial_path = cache_path.with_suffix(".part")
            _download_with_retries(remote, partial_path)
            _verify_checksum(remote, partial_path)
            partial_path.replace(cache_path)
    return cache_path


def redact_url(url: str) -> str:
    """Remove the credentials and the query, which may be signed, so that `url` can be printed."""
    components = urlsplit(url)
    return f"{components.scheme}://{components.netloc.rpartition('@')[2]}{components.path}"


def _resolve_hugging_face_url(url: str) -> str | None:
    """Return the URL of the file on HF_ENDPOINT, or None if `url` belongs to another server."""
    endpoint = (os.environ.get("HF_ENDPOINT") or HUGGING_FACE_ENDPOINT).rstrip("/")
    if not (match := HUGGING_FACE_URL.fullmatch(url)):
        return url if url.startswith(f"{endpoint}/") else None
    if not re.fullmatch(r"https?://[^/\s]\S*", endpoint):
        raise UserError("HF_ENDPOINT must be a URL that starts with https:// or http://.")
    return endpoint + match["path"]


def _build_token_header() -> dict[str, str]:
    """Return the header for HF_TOKEN, or for the token that `hf auth login` stored."""
    from huggingface_hub.utils import get_token_to_send  # Slow to import.

    if not (token := get_token_to_send(None)):
        return {}
    if not (token.isascii() and token.isprintable()):
        raise UserError("HF_TOKEN must contain only printable ASCII characters. Set it again.")
    return {"Authorization": f"Bearer {token}"}


def _download_with_retries(remote: RemoteFile, partial_path: Path) -> None:
    hub_url = _resolve_hugging_face_url(remote.url)
    url = hub_url or remote.url
    # requests removes Authorization on a redirect to another host, port or scheme.
    headers = {"Accept-Encoding": "identity"} | (_build_token_header() if hub_url else {})
    partial_path.touch()
    schedule = RetrySchedule(redact_url(url))
    max_received_bytes = partial_path.stat().st_size
    while True:
        # Resume only with a checksum: nothing else would detect a change of file between requests.
        offset = partial_path.stat().st_size if remote.sha256 else 0
        try:
            return _download_remaining_bytes(url, headers, offset, partial_path)
        except requests.RequestException as exception:
            error = RequestError()
            if (response := exception.response) is not None:
                error = RequestError(response.status_code, response.headers)
        if (received_bytes := partial_path.stat().st_size) > max_received_bytes:
            max_received_bytes, schedule = received_bytes, RetrySchedule(schedule.name)
        if not schedule.wait_for_retry(error):
            raise UserError(
                f"Could not download {schedule.name}: {error.describe_cause()}. "
                f"{error.suggest_fix(is_hugging_face=bool(hub_url))}"
            )


def _download_remaining_bytes(
    url: str, headers: dict[str, str], offset: int, partial_path: Path
) -> None:
    headers = headers | ({"Range": f"bytes={offset}-"} if offset else {})
    response = requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    with response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return  # The file is already complete.
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            offset = 0
        content_length = response.headers.get("Content-Length")
        total_bytes = offset + int(content_length) if content_length else None
        title = f"Downloading {urlsplit(url).path.rpartition('/')[2]}"
        with (
            partial_path.open("ab" if offset else "wb") as stream,
            track_progress(title, total_bytes, initial=offset) as progress_bar,
        ):
            for chunk in response.iter_content(CHUNK_BYTES):
                progress_bar.update(stream.write(chunk))


def _verify_checksum(remote: RemoteFile, partial_path: Path) -> None:
    if remote.sha256 and (actual := hash_file(partial_path)) != remote.sha256.lower():
        partial_path.unlink()
        raise UserError(
            f"{redact_url(remote.url)} must have the SHA-256 checksum {remote.sha256}, got "
            f"{actual}. The download was deleted. Run the command again, or update the checksum "
            "if the file was changed on purpose."
        )
