"""Progress bars on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def track_progress(
    title: str, total: int | None, items: Iterable[Any] | None = None, **options: Any
) -> Any:
    """Return a tqdm bar that appears after one second, and updates every 30 s in a log file."""
    count_format = "{percentage:3.0f}% |{bar:20}| {elapsed}, {remaining} left" if total else "{n:,}"
    is_terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=title,
        total=total,
        delay=1,
        mininterval=0.2 if is_terminal else 30,
        position=None if is_terminal else 0,  # A nested bar would write cursor escape codes.
        maxinterval=60,
        smoothing=0.05,
        bar_format="{desc}: " + count_format + "{postfix}",
        **options,
    )
