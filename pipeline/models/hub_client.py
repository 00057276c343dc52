"""Applies the project's retry policy to the downloads of huggingface_hub and torch.hub."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from ..base.http_retry import RequestError, RetrySchedule


def find_cached_file(repository: str, filename: str, revision: str | None = None) -> Path | None:
    """Look `filename` up in the Hugging Face cache, without a request."""
    from huggingface_hub import try_to_load_from_cache  # Slow to import.

    path = try_to_load_from_cache(repository, filename, revision=revision)
    return Path(path) if isinstance(path, str) else None


def download_hub_file(repository: str, filename: str, revision: str | None = None) -> Path:
    """Download `filename` into the Hugging Face cache, using HF_ENDPOINT and HF_TOKEN."""
    from huggingface_hub import hf_hub_download  # Slow to import.

    return Path(
        call_with_retries(
            repository, lambda: hf_hub_download(repository, filename, revision=revision)
        )
    )


def call_with_retries[T](name: str, download: Callable[[], T]) -> T:
    """Call `download`, which fetches the weights `name`, again after a retryable HTTP status."""
    schedule = RetrySchedule(name)
    while True:
        try:
            with _raise_on_retryable_status():
                return download()
        except RequestError as error:
            if not schedule.wait_for_retry(error):
                raise
        except HTTPError as error:  # From torch.hub.
            if not schedule.wait_for_retry(RequestError(error.code, dict(error.headers.items()))):
                raise


@contextmanager
def _raise_on_retryable_status() -> Iterator[None]:
    """Preempt huggingface_hub's retries, which ignore HTTP dates and have no maximum delay."""
    from huggingface_hub import get_session  # Slow to import.

    def check_response(response: Any) -> None:
        if (error := RequestError(response.status_code, response.headers)).is_retryable:
            raise error

    hooks = get_session().event_hooks["response"]
    hooks.append(check_response)
    try:
        yield
    finally:
        hooks.remove(check_response)
