"""Runs real commands and servers for the tests."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

VENV_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


@contextmanager
def use_project_directory(project):
    """Prepare this process for calling the stages' `main` functions in `project`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        (project / "data").mkdir()
        yield


def build_environment(**overrides):
    """Return the environment without the user's leafproof settings, and with a git identity."""
    prefixes = ("MLFLOW_TRACKING", "DVC_ROOT", "LEAFPROOF_", "RAY_ADDRESS")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.org"}
    return environment | overrides


def run_command(directory, *command, ok=True, **environment):
    """Assert that `command` succeeds, or fails if `ok` is false, without a traceback."""
    result = subprocess.run(
        [str(argument) for argument in command],
        cwd=directory,
        env=build_environment(**environment),
        capture_output=True,
        encoding="utf-8",
    )
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run_leafproof(directory, *arguments, **options):
    return run_command(directory, sys.executable, "-m", "leafproof", *arguments, **options)


def run_dvc(directory, *arguments, **options):
    command = (sys.executable, "-m", "dvc", *arguments)
    return run_command(directory, *command, PATH=VENV_PATH, **options)


def run_shell(directory, script, **options):
    return run_command(directory, "bash", "-ec", script, PATH=VENV_PATH, **options)


def commit_all(project):
    run_command(project, "git", "add", ".")
    run_command(project, "git", "commit", "-m", "Results")


def read_metrics(project):
    return json.loads((project / "reports" / "metrics.json").read_bytes())


def wait_until(condition, timeout_seconds=180):
    """Return the first truthy result of `condition`. The timeout only ends a test that hangs."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_process(directory, *command, **environment):
    """Start `command` in a new session, as a terminal does, and kill that session on exit."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        process = subprocess.Popen(
            [str(argument) for argument in command],
            cwd=directory,
            env=build_environment(PATH=VENV_PATH, **environment),
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A test run in the background ignores SIGINT, and the child would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        process.output = lambda: os.pread(log.fileno(), 10**7, 0).decode()
        try:
            yield process
        finally:
            for member in list_session_processes(process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
            wait_until(lambda: not list_session_processes(process))


def list_session_processes(leader):
    members = []
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getsid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


@contextmanager
def start_server(port, directory, *command, **environment):
    with start_process(directory, *command, **environment) as server:
        wait_until(lambda: is_listening(port) or server.poll() is not None)
        assert server.poll() is None, server.output()
        yield server


def parse_executed_stages(result):
    """Return the stages that ran after preflight, which starts every complete run."""
    return set(re.findall(r"Running stage '(.+)':", result.stdout)) - {"preflight"}


def snapshot_directory(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def list_mlflow_runs(project, server=None):
    """Return a client and the runs, from the project's store or from the URI `server`."""
    from mlflow import MlflowClient

    uri = server or f"sqlite:///{(project / 'mlflow' / 'mlflow.db').as_posix()}"
    client = MlflowClient(uri, uri)
    return client, client.search_runs([client.get_experiment_by_name("leafproof").experiment_id])
