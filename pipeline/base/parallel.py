"""Parallel forms of `map`."""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

MAX_THREADS = 16

_worker_function: Callable[[Any], Any]  # Set only in the workers of `map_in_processes`.


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Like `map`. It prefetches four items per thread, so memory does not grow with `items`."""
    thread_count = min(get_cpu_count(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=4 * thread_count)


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Collection[Item]
) -> Iterator[Result]:
    """Like `map`, in forked workers, which share the arrays that `function` refers to.

    Forking is safe only on Linux, so other systems use threads.
    """
    if sys.platform != "linux":
        yield from map_in_threads(function, items)
        return
    worker_count = min(get_cpu_count(), MAX_THREADS, max(len(items), 1))
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (function,))
    try:
        yield from pool.map(_call_worker_function, items)
    except BrokenProcessPool:  # The kernel killed a worker.
        raise MemoryError from None
    finally:
        pool.terminate_workers()


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    sys.stderr = io.StringIO()  # Only the parent shows a progress bar.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)
