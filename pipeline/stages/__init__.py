"""One module per DVC stage, run as `python -m pipeline.stages.NAME`."""

import gc
import os
import sys
from types import TracebackType

from ..base.errors import INTERRUPTED_MESSAGE

# torch's OpenMP threads spin 300,000 times before they sleep. If another program keeps one core
# busy, that slows training tenfold. The library reads this when it loads.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def _handle_uncaught_exception(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    if error_type is KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
    else:
        sys.__excepthook__(error_type, error, traceback)


# These two must precede a stage's imports, and so `run_stage`. `sys.argv[0]` is "-m" only while
# `python -m` locates its module, so an ordinary import of this package changes nothing.
if sys.argv[0] == "-m":
    sys.excepthook = _handle_uncaught_exception
    gc.set_threshold(100_000)  # Garbage collection would slow down the import of torch.
