"""End-to-end tests of the demo: the full run, then the report and MLflow in a real browser."""

import json
import re
import shutil
import subprocess
import sys
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.processes import (
    build_environment,
    find_free_port,
    is_listening,
    list_mlflow_runs,
    parse_executed_stages,
    read_metrics,
    run_command,
    run_leafproof,
)

pytestmark = pytest.mark.slow

UI_TIMEOUT_MILLISECONDS = 60_000


def build_strace_prefix(log_path):
    """Return a command prefix that logs the network system calls of a process tree.

    Unlike a patch of `socket`, it also covers native code. It is empty if strace is not installed.
    """
    if not shutil.which("strace"):
        return ()
    system_calls = "trace=connect,sendto,sendmsg,sendmmsg"
    return ("strace", "-f", "--seccomp-bpf", "-e", system_calls, "-o", log_path)


def parse_ip_addresses(log_path):
    pattern = r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.+?)"'
    return set(map(ip_address, re.findall(pattern, log_path.read_text("ascii"))))


@pytest.fixture(scope="module")
def demo_project(tmp_path_factory):
    project = tmp_path_factory.mktemp("demo")
    run_leafproof(project, "init", ".")
    command = (
        *build_strace_prefix(project / "trace.log"),
        sys.executable,
        "-m",
        "leafproof",
        "run",
    )
    # With an empty cache and the hub offline, any use of pretrained weights would fail.
    result = run_command(
        project, *command, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(project / "empty-cache")
    )
    assert "Test scores on synthetic leaves" in result.stdout
    assert not re.search("Warning|leaked", result.stderr), result.stderr
    return project


def test_demo_exceeds_chance_and_second_run_is_cached(demo_project):
    metrics_by_model = read_metrics(demo_project)
    accuracies = [metrics["accuracy"] for metrics in metrics_by_model.values()]
    assert min(accuracies) > 0.35  # Chance is 0.2.
    assert max(accuracies) > max(0.75, min(accuracies) + 0.05)
    assert {metrics["leaves"] for metrics in metrics_by_model.values()} == {"drawn"}
    assert parse_executed_stages(run_leafproof(demo_project, "run")) == {"track"}
    _, runs = list_mlflow_runs(demo_project)
    assert len(runs) >= 12
    assert {(run.info.status, run.data.tags["leaves"]) for run in runs} == {("FINISHED", "drawn")}


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not on the PATH")
def test_demo_connects_only_to_loopback(demo_project, tmp_path):
    log_path = demo_project / "trace.log"
    assert [address for address in parse_ip_addresses(log_path) if not address.is_loopback] == []
    assert log_path.read_text("ascii").count("exited with 0") > 40
    # Positive control: the trace records a connection that a child process opens.
    script = f"import socket; socket.socket().connect_ex(('127.0.0.1', {find_free_port()}))"
    strace_prefix = build_strace_prefix("control.log")
    run_command(tmp_path, *strace_prefix, "timeout", "60", sys.executable, "-c", script)
    assert parse_ip_addresses(tmp_path / "control.log") == {ip_address("127.0.0.1")}


def test_report_is_self_contained_and_fits_mobile_viewport(demo_project, page):
    request_urls, console_messages = [], []
    page.on("request", lambda request: request_urls.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    report_url = (demo_project / "reports" / "index.html").as_uri()
    page.goto(report_url)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert [url for url in request_urls if not url.startswith("data:")] == [report_url]
    assert console_messages == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for name, metrics in read_metrics(demo_project).items():
        row = page.locator("table").first.locator("tr", has=page.get_by_text(name, exact=True))
        expect(row).to_contain_text(f"{metrics['accuracy']:.1%}")
        expect(page.get_by_alt_text(re.compile(f" of {name}$"))).to_have_count(8)
    for section_id in (
        "recommendation",
        "models",
        "pruning",
        "folds",
        "robustness",
        "studies",
        "details",
    ):
        expect(page.locator(f"h2#{section_id}")).to_contain_text("synthetic leaves")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_ui_lists_and_compares_runs_and_stops_on_terminate(demo_project, page):
    with subprocess.Popen(
        [sys.executable, "-m", "leafproof", "ui"],
        cwd=demo_project,
        env=build_environment(),
        stdout=subprocess.PIPE,
        text=True,
    ) as ui_process:
        try:
            ui_url = next(line for line in ui_process.stdout if "MLflow is at" in line).split()[-1]
            server = urlsplit(ui_url)
            assert server.hostname == "127.0.0.1"
            page.route(
                lambda url: urlsplit(url).netloc != server.netloc, lambda route: route.abort()
            )
            page.goto(ui_url)
            run_link = page.get_by_text("es-shufflenetv2-pruned").first
            expect(run_link).to_be_visible(timeout=UI_TIMEOUT_MILLISECONDS)
            _, all_runs = list_mlflow_runs(demo_project)
            runs = [run for run in all_runs if run.info.run_name in ("sprout", "v2plantnet")]
            run_ids = quote(json.dumps([run.info.run_id for run in runs]))
            experiment_ids = quote(json.dumps([runs[0].info.experiment_id]))
            query = f"runs={run_ids}&experiments={experiment_ids}"
            page.goto(f"http://{server.netloc}/#/compare-runs?{query}")
            heading = page.get_by_text("Comparing 2 Runs")
            expect(heading).to_be_visible(timeout=UI_TIMEOUT_MILLISECONDS)
            row = page.locator("tr", has=page.get_by_text("family", exact=True))
            expect(row).to_contain_text(re.compile("sprout.*v2plantnet|v2plantnet.*sprout"))
        finally:
            ui_process.terminate()
    assert not is_listening(server.port)
