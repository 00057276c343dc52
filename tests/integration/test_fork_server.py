"""The fork server, with small modules in place of stages."""

import json
import os
import re
import signal
import sys
import threading
from contextlib import closing

import pytest

from pipeline.cli.fork_server import ForkServer, StageRequest
from tests.support.factories import REPOSITORY, edit_params
from tests.support.processes import list_session_processes, run_command, start_process, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Stages are forked only on Linux"),
]

STATE_MODULE = """
import json, os, sys
modules = list(sys.modules)
import torch
state = {
    "name": __name__,
    "arguments": sys.argv[1:],
    "environment": dict(os.environ),
    "project_modules": [name for name in modules if name.startswith(("pipeline", "leafproof"))],
    "has_torch": "torch" in modules,
    "is_cuda_initialized": torch.cuda.is_initialized() or torch.cuda._is_in_bad_fork(),
    "stdin": sys.stdin.fileno(),
}
open("state.json", "w").write(json.dumps(state))
"""
INTERRUPTED_MODULE = """
import pathlib, time
try:
    pathlib.Path("started").touch()
    time.sleep(180)
except KeyboardInterrupt:
    raise SystemExit(130)
"""
HOST_PROGRAM = """
import os, sys
from pipeline.cli.fork_server import ForkServer, StageRequest
ForkServer().run_stage(StageRequest(["stage"], sys.argv[1], dict(os.environ)))
"""


@pytest.fixture(scope="module")
def server():
    # A test run in the background ignores SIGINT, and the server would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with closing(ForkServer()) as server:
        yield server
    signal.signal(signal.SIGINT, previous_handler)


def run_source(server, directory, source, *arguments, **environment):
    (directory / "stage.py").write_text(source)
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    return server.run_stage(StageRequest(["stage", *arguments], str(directory), environment))


def test_stage_gets_its_request_and_only_third_party_modules(server, tmp_path):
    assert run_source(server, tmp_path, STATE_MODULE, "sprout", DVC_STAGE="train@sprout") == 0
    assert json.loads((tmp_path / "state.json").read_bytes()) == {
        "name": "__main__",
        "arguments": ["sprout"],
        "environment": {"DVC_STAGE": "train@sprout", "PYTHONDONTWRITEBYTECODE": "1"},
        "project_modules": [],
        "has_torch": True,
        "is_cuda_initialized": False,
        "stdin": 0,
    }


@pytest.mark.parametrize(
    ("source", "expected_status"),
    [
        ("raise SystemExit(3)", 3),
        ("raise SystemExit('error: text')", 1),
        ("1 / 0", 1),
        ("import os; os.kill(os.getpid(), 9)", -9),
        ("import atexit, os; atexit.register(os._exit, 4)", 4),
    ],
)
def test_exit_status_is_returned(server, tmp_path, source, expected_status):
    assert run_source(server, tmp_path, source) == expected_status


def test_stage_inherits_no_state_from_previous_stage(server, tmp_path):
    assert run_source(server, tmp_path, "import torch; torch.marker = 1") == 0
    assert run_source(server, tmp_path, "import torch; exit(5 + hasattr(torch, 'marker'))") == 5


def test_sigint_to_parent_reaches_stage(server, tmp_path):
    def interrupt_parent():
        wait_until((tmp_path / "started").exists)
        wait_until(lambda: signal.getsignal(signal.SIGINT) is not signal.default_int_handler)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt_parent).start()
    assert run_source(server, tmp_path, INTERRUPTED_MODULE) == 130
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_killed_parent_leaves_no_process(tmp_path):
    (tmp_path / "stage.py").write_text(INTERRUPTED_MODULE)
    with start_process(REPOSITORY, sys.executable, "-c", HOST_PROGRAM, tmp_path) as host:
        wait_until((tmp_path / "started").exists)
        assert len(list_session_processes(host)) == 3
        os.kill(host.pid, signal.SIGKILL)
        wait_until(lambda: not list_session_processes(host), timeout_seconds=60)


@pytest.mark.parametrize("arguments", [("pipeline.stages.check",), ("pipeline", "run", "check")])
def test_stage_loads_openmp_with_a_short_spin(project_copy, monkeypatch, arguments):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    edit_params(project_copy, {"export.declined": 0.2})
    result = run_command(project_copy, sys.executable, "-m", *arguments, OMP_DISPLAY_ENV="verbose")
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\w+)'", result.stderr)) == {"3000"}
