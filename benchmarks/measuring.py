"""Measures the duration and peak memory of a child process. Requires Linux."""

import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from ruamel.yaml import YAML

from pipeline.base.paths import PARAMS
from pipeline.base.settings import read_yaml

MAX_POLL_LOAD = 0.02  # Of one core. Reading a large process's memory map is slow.


class Measurement(NamedTuple):
    result: Any  # A function's return value, or a command's duration in seconds.
    peak_memory_gb: float


def call_in_subprocess(function, *arguments):
    """Call `function` in a spawned process. The measurement's `result` is its return value."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return _monitor_memory(pool.submit(function, *arguments))


def run_command(working_directory, *command):
    """Run `command`. The measurement's `result` is its duration in seconds."""

    def time_command():
        start_time = time.perf_counter()
        subprocess.run(command, cwd=working_directory, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start_time

    with ThreadPoolExecutor(1) as pool:
        return _monitor_memory(pool.submit(time_command))


def run_stages(project_directory, *stages):
    """Run the DVC `stages`. The measurement's `result` is their duration in seconds."""
    return run_command(project_directory, sys.executable, "-m", "pipeline", "run", *stages)


def remove_foundation(project_directory):
    """Edit the preset quick, so that sprout is measured without a teacher."""
    params = read_yaml(path := project_directory / PARAMS)
    del params["models"]["foundation"], params["models"]["sprout"]["teacher"]
    YAML().dump(params | {"crossval": ["sprout"]}, path)


def poll_child_memory():
    """Return the children's memory in GB, and the delay that keeps polling at MAX_POLL_LOAD."""
    start_time = time.thread_time()
    return measure_child_memory_gb(), (time.thread_time() - start_time) / MAX_POLL_LOAD


def _monitor_memory(future):
    """Poll the memory of the child processes until `future` completes."""
    peak_memory_gb, poll_interval_seconds = 0, 0.05
    while wait([future], poll_interval_seconds).not_done:
        memory_gb, delay_seconds = poll_child_memory()
        peak_memory_gb = max(peak_memory_gb, memory_gb)
        poll_interval_seconds = max(min(1.1 * poll_interval_seconds, 0.5), delay_seconds)
    return Measurement(future.result(), peak_memory_gb)


def measure_child_memory_gb():
    """Sum the memory of all descendant processes, without mapped files such as the image array."""
    with suppress(psutil.Error, OSError):
        children = psutil.Process().children(recursive=True)
        return sum(map(_read_anonymous_pss_bytes, children)) / 1e9
    return 0


def _read_anonymous_pss_bytes(process):
    """Read the proportional set size (PSS), which counts pages shared by forked workers once."""
    summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return 1024 * sum(map(int, re.findall(r"Pss_Anon: +(\d+)", summary)))
