"""Folds and studies on a real two-node Ray cluster, on loopback."""

import json
import re
import secrets
import shutil
import sys
import tempfile
from ipaddress import ip_address
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import psutil
import pytest

from tests.support.factories import edit_params
from tests.support.processes import (
    find_free_port,
    list_session_processes,
    run_leafproof,
    start_process,
    wait_until,
)

pytestmark = pytest.mark.slow

CLUSTER_SCRIPT = """
import os, sys, time
from ray.cluster_utils import Cluster
cluster = Cluster()
for name in ("head", "worker"):
    os.environ["LEAFPROOF_CACHE"] = os.path.abspath(name)
    options = {"gcs_server_port": int(sys.argv[1])} if name == "head" else {}
    node = cluster.add_node(
        num_cpus=1, object_store_memory=10**8, include_dashboard=False, **options
    )
print("worker", node.all_processes["raylet"][0].process.pid, flush=True)
time.sleep(3600)
"""
LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "OMP_NUM_THREADS": "1",
}


class RayCluster(NamedTuple):
    directory: Path
    process: Popen
    worker_raylet: psutil.Process
    environment: dict[str, str]


@pytest.fixture
def cluster(tmp_path):
    """Start the nodes in an empty directory, each with a separate cache."""
    (directory := tmp_path / "cluster").mkdir()
    # Without this file, Ray queries the network to detect its cloud provider.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    # tmp_path would exceed the maximum length of a Unix socket's path.
    with tempfile.TemporaryDirectory() as socket_directory:
        port = find_free_port()
        environment = LOOPBACK_ENVIRONMENT | {"RAY_TMPDIR": socket_directory}
        command = (sys.executable, "-c", CLUSTER_SCRIPT, port)
        with start_process(directory, *command, HOME=str(directory), **environment) as process:
            wait_until(lambda: "worker " in process.output() or process.poll() is not None)
            assert process.poll() is None, process.output()
            worker_raylet = psutil.Process(int(re.search(r"worker (\d+)", process.output())[1]))
            environment |= {"RAY_ADDRESS": f"127.0.0.1:{port}"}
            yield RayCluster(directory, process, worker_raylet, environment)


def read_fold_scores(project):
    folds = json.loads((project / "models/sprout/crossval.json").read_bytes())["folds"]
    return [(fold["accuracy"], fold["loss"], fold["training"]["history"]) for fold in folds]


def list_tcp_connections(process):
    try:
        return process.net_connections("tcp")
    except psutil.NoSuchProcess:
        return []


def is_loopback(ip):
    address = ip_address(ip)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_cluster_matches_local_training_after_worker_is_killed(project_copy, tmp_path, cluster):
    edit_params(project_copy, {"split.folds": 5, "crossval": ["sprout"], "models.sprout.epochs": 5})
    run_leafproof(project_copy, "run", "forecast")
    local_project = Path(shutil.copytree(project_copy, tmp_path / "local"))
    run_leafproof(local_project, "run", "crossval@sprout", **LOOPBACK_ENVIRONMENT)

    command = (sys.executable, "-m", "leafproof", "run", "crossval@sprout")
    with start_process(project_copy, *command, **cluster.environment) as run:
        # Once the worker has downloaded the images, its first trial is training.
        wait_until(lambda: list(cluster.directory.glob("worker/*.npy")) or run.poll() is not None)
        assert run.poll() is None, run.output()
        listening_ips = {
            connection.laddr.ip
            for process in (*list_session_processes(cluster.process), *list_session_processes(run))
            for connection in list_tcp_connections(process)
            if connection.status == psutil.CONN_LISTEN
        }
        for process in (*cluster.worker_raylet.children(recursive=True), cluster.worker_raylet):
            process.kill()
        assert run.wait(300) == 0, run.output()
    assert len(read_fold_scores(project_copy)) == 5
    assert read_fold_scores(project_copy) == read_fold_scores(local_project)
    assert listening_ips
    assert all(map(is_loopback, listening_ips))
    for node in ("head", "worker"):
        [images_path] = cluster.directory.glob(f"{node}/*.npy")
        assert images_path.read_bytes() == (project_copy / "data/photos.npy").read_bytes()

    # On the remaining node, run a study with a diverging trial and a distilled one.
    head_images_path = cluster.directory / "head" / images_path.name
    download_time_ns = head_images_path.stat().st_mtime_ns
    divergent = {"family": "v2plantnet", "optimizer": "sgd", "learning_rate": 10, "weight_l2": 1e12}
    cases = {"divergent": divergent, "distilled": {"teacher": "sprout", "epochs": 1}}
    edit_params(project_copy, {"studies.mixed": {"base": "sprout", "cases": cases}})
    result = run_leafproof(project_copy, "run", "study@mixed", **cluster.environment)
    assert "mixed: divergent, seed 0: diverged" in result.stdout
    _, distilled = json.loads((project_copy / "models/study.mixed.json").read_bytes())["cases"]
    assert distilled["attempts"][0]["training"]["teacher_seconds"] > 0
    assert head_images_path.stat().st_mtime_ns == download_time_ns
