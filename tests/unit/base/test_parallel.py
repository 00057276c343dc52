"""`map_in_processes`: results, errors and the lifetime of its workers."""

import sys

import pytest

from pipeline.base.parallel import map_in_processes
from tests.support.processes import list_session_processes, start_process, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def test_results_keep_their_order_and_errors_propagate():
    squares = {number: number**2 for number in range(20)}
    assert list(map_in_processes(lambda key: squares[key], range(20))) == list(squares.values())
    with pytest.raises(KeyError):
        list(map_in_processes(lambda key: squares[key], range(21)))


def test_workers_exit_when_parent_is_killed(tmp_path):
    script = (
        "import time; from leafproof.base.parallel import map_in_processes;"
        "list(map_in_processes(lambda _: (print('busy', flush=True), time.sleep(600)), range(4)))"
    )
    with start_process(tmp_path, sys.executable, "-c", script) as parent:
        wait_until(lambda: "busy" in parent.output())
        assert len(list_session_processes(parent)) > 1
        parent.kill()
        assert wait_until(lambda: not list_session_processes(parent))
