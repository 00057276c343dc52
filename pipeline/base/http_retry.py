"""The retry policy of all downloads, and descriptions of HTTP errors."""

import math
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4)  # After a connection error or a temporary server error.
RETRYABLE_STATUS_CODES = (408, 425, 429, 500, 502, 503, 504)
RATE_LIMIT_WINDOW_SECONDS = 300  # Hugging Face's.
MAX_BACKOFF_SECONDS = 60
MAX_TOTAL_WAIT_SECONDS = 3 * RATE_LIMIT_WINDOW_SECONDS


class RequestError(Exception):
    """A failed request. `status` is None if no complete response arrived."""

    def __init__(self, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.status = status
        self.retry_after_seconds = parse_retry_delay(headers or {})

    @property
    def is_rate_limit(self) -> bool:
        # GitHub also reports a rate limit as 403 with Retry-After.
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or (
            self.status == HTTPStatus.FORBIDDEN and self.retry_after_seconds is not None
        )

    @property
    def is_retryable(self) -> bool:
        return self.is_rate_limit or self.status in (None, *RETRYABLE_STATUS_CODES)

    def describe_cause(self) -> str:
        if self.status is None:
            return "the connection failed"
        if self.is_rate_limit:
            return f"the server's rate limit was reached (HTTP {self.status})"
        if self.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return f"the server refused access (HTTP {self.status})"
        return f"the server returned HTTP {self.status}"

    def suggest_fix(self, is_hugging_face: bool) -> str:
        if self.is_retryable and self.retry_after_seconds is not None:
            fix = (
                f"It asks for a retry in {self.retry_after_seconds:,} s, and the total wait is "
                f"limited to {MAX_TOTAL_WAIT_SECONDS} s. Run the command again after that time."
            )
        elif self.is_retryable and self.status:
            fix = "Run the command again in a few minutes."
        elif is_hugging_face and self.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            fix = (
                "A private or gated repository needs HF_TOKEN set to a token with access. "
                "For a public one, check its name, and remove any expired token."
            )
        else:
            address = "HF_ENDPOINT, the URL" if is_hugging_face else "the URL"
            fix = f"Check {address} and the network, then run the command again."
        if self.is_rate_limit and is_hugging_face:
            fix += " Hugging Face allows more requests with HF_TOKEN set."
        return fix


class RetrySchedule:
    """The waits between the attempts to download the file `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.error_delays = iter(RETRY_DELAYS_SECONDS)
        self.backoff_seconds = 1
        self.total_wait_seconds = 0

    def wait_for_retry(self, error: RequestError) -> bool:
        """Sleep until the next attempt is due. Return False, without sleeping, if there is none."""
        if not error.is_retryable:
            return False
        if error.is_rate_limit or error.retry_after_seconds is not None:
            return self._wait_for_server(error)
        if (delay := next(self.error_delays, None)) is not None:
            time.sleep(delay)
        return delay is not None

    def _wait_for_server(self, error: RequestError) -> bool:
        # The backoff is a lower bound, so that `Retry-After: 0` causes no burst of requests.
        delay = max(error.retry_after_seconds or 0, self.backoff_seconds)
        if self.total_wait_seconds + delay > MAX_TOTAL_WAIT_SECONDS or (
            error.retry_after_seconds is None
            and self.total_wait_seconds > RATE_LIMIT_WINDOW_SECONDS
        ):
            return False
        print(
            f"Downloading {self.name}: {error.describe_cause()}. Retrying in {delay} s "
            f"(the total wait is limited to {MAX_TOTAL_WAIT_SECONDS} s).",
            file=sys.stderr,
            flush=True,
        )
        time.sleep(delay)
        self.total_wait_seconds += delay
        self.backoff_seconds = min(2 * self.backoff_seconds, MAX_BACKOFF_SECONDS)
        return True


def parse_retry_delay(headers: Mapping[str, str]) -> int | None:
    """Return the longest delay in seconds that Retry-After or an exhausted RateLimit states."""
    from huggingface_hub.utils import parse_ratelimit_headers  # Slow to import.

    headers = {name.lower(): value.strip() for name, value in headers.items()}
    delays = [
        quota.reset_in_seconds + 1  # The header's value is rounded to seconds.
        for item in headers.get("ratelimit", "").split(",")
        if (quota := parse_ratelimit_headers({"ratelimit": item})) and quota.remaining == 0
    ]
    retry_after = headers.get("retry-after", "")
    if retry_time := _parse_http_date(retry_after):
        # Relative to the server's clock, since the local one may differ.
        server_time = _parse_http_date(headers.get("date", "")) or datetime.now(UTC)
        delays.append(math.ceil((retry_time - server_time).total_seconds()))
    else:
        with suppress(ValueError, OverflowError):
            delays.append(math.ceil(float(retry_after)))
    return max(0, *delays) if delays else None


def _parse_http_date(value: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(value)
    except ValueError, OverflowError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
