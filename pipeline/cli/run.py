"""`leafproof run`: validates the sources, and runs DVC unless no file has changed."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from ..base.errors import UserError
from ..base.params import read_params, require_project
from .fork_server import ForkServer
from .run_stamp import is_project_unchanged

LOCK_PATH = Path(".dvc/tmp/leafproof.lock")
BUSY_MESSAGE = "Another run is in progress in this project. Wait for it to end."


def run_pipeline(stages: Sequence[str]) -> int:
    """Reproduce `stages`, or all stages if it is empty, and return DVC's exit status."""
    with lock_project():
        if not stages and is_project_unchanged():
            if "repositories" not in read_params():
                return _run_plain_stage("track")
            # Only preflight detects a change in a source repository.
            if exit_status := _run_plain_stage("preflight"):
                return exit_status
            if is_project_unchanged():
                return _run_plain_stage("track")
        with _start_fork_server() as server:  # It imports its libraries while DVC starts.
            from .dvc_runner import run_dvc_repro  # Slow to import.

            return run_dvc_repro(_resolve_targets(stages), server)


@contextmanager
def lock_project() -> Iterator[None]:
    require_project()
    try:
        with FileLock(LOCK_PATH, timeout=0):
            yield
    except Timeout:
        raise UserError(BUSY_MESSAGE) from None


def _run_plain_stage(name: str) -> int:
    print(f"Running stage '{name}':", flush=True)
    command = [sys.executable, "-m", f"pipeline.stages.{name}"]
    with subprocess.Popen(command, env={"DVC_ROOT": str(Path.cwd())} | dict(os.environ)) as stage:
        try:
            return stage.wait()
        except KeyboardInterrupt:  # The stage has received it too, and prints the message.
            return stage.wait() or 130


def _start_fork_server() -> AbstractContextManager[ForkServer | None]:
    # These packages set the variables that their libraries read on import.
    from .. import inference, models, stages, tracking, training  # noqa: F401

    return closing(ForkServer()) if sys.platform == "linux" else nullcontext()


def _resolve_targets(stages: Sequence[str]) -> Sequence[str]:
    """Return the arguments for `dvc repro`.

    Sources are validated here, since DVC would fail on a missing one before the check stage runs.
    """
    from ..dataset.ingest.sources import require_source  # Slow to import.

    params = read_params()
    sources = [Path(source) for source in params["sources"].values()]
    external_sources = {name: Path(entry["photos"]) for name, entry in params["transfer"].items()}
    missing_paths = [path for path in (*sources, *external_sources.values()) if not path.exists()]
    if missing_paths and set(stages) <= {"report", "track"} and _is_up_to_date(missing_paths):
        print(f"{missing_paths[0]} does not exist, so the stored results are used.", flush=True)
        return ["--single-item", "track"]
    for source in sources:
        require_source(source)
    for name, source in external_sources.items():
        require_source(source, f"transfer.{name}.photos")
    return stages


def _is_up_to_date(missing_paths: list[Path]) -> bool:
    """Return whether nothing but `missing_paths` has changed, as after `dvc pull`."""
    from dvc.repo import Repo  # Slow to import.

    with Repo() as repo:
        status = repo.status(["report"], with_deps=True)
    changes = [change for stage_changes in status.values() for change in stage_changes]
    changes = [change for change in changes if change != "always changed"]
    return all(
        isinstance(change, dict)
        and change.keys() == {"changed deps"}
        and {Path(name).resolve() for name in change["changed deps"]}
        <= {path.resolve() for path in missing_paths}
        for change in changes
    )
