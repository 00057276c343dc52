"""Errors that the user can fix, which are printed as one message without a traceback."""

import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

INTERRUPTED_MESSAGE = "Interrupted. Run the command again to resume."
DISK_FULL_MESSAGE = (
    "The disk is full. Free some space and run the command again: completed work is cached. "
    "`dvc checkout --force` restores a project's earlier results."
)


class UserError(Exception):
    """The message names the cause and how to fix it."""


def suggest_name(name: object, valid_names: Iterable[str]) -> str:
    """Return a sentence with the valid name that is closest to `name`, or else with all of them."""
    choices = {valid_name.lower(): valid_name for valid_name in sorted(valid_names)}
    if matches := get_close_matches(str(name).lower(), choices, n=1):
        return f"Did you mean {choices[matches[0]]}?"
    return f"Choose from: {', '.join(choices.values())}."


@contextmanager
def handle_user_errors() -> Iterator[None]:
    """Exit with a message on an expected error. Programming errors keep their traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        sys.exit(f"error: {DISK_FULL_MESSAGE if is_disk_full else error}")
    except MemoryError:
        sys.exit("error: Out of memory. Lower data.size, or a model's size or batch_size.")
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        sys.exit(130)
