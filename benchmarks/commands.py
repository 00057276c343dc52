"""Measures every command and stage, at 128 px for one epoch.

python -m benchmarks.commands [DATASET ...] [--baseline DIR]

A DATASET is a directory of photos, or a number of synthetic ones. The default is 600 and 60,000,
which needs 7 GB of temporary disk space. `--baseline` also measures the checkout of leafproof in
DIR, and adds the ratio to its durations.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from importlib.util import find_spec
from pathlib import Path

from ruamel.yaml import YAML

from pipeline.base.paths import PARAMS, ModelFiles
from pipeline.base.settings import read_yaml

from .ingest import write_synthetic_dataset
from .measuring import Measurement, measure_child_memory_gb, poll_child_memory, run_command

REPOSITORY = Path(__file__).parents[1]
LEAFPROOF_COMMAND = (sys.executable, "-m", "pipeline")  # The working directory's own code.
POLL_INTERVAL_SECONDS = 0.2
TOTAL_TITLE = "`run`, all stages"
MODEL_PATH = ModelFiles("sprout").onnx


def measure_first_run(project):
    """Return a measurement per stage, and one for the entire run.

    A stage's duration extends to the start of the next stage, so it includes DVC's hashing.
    """
    starts, memory_by_stage = [("DVC startup", time.perf_counter())], {}

    def record_stage_starts(lines):
        for line in lines:
            if match := re.match(rb"Running stage '([\w-]+?)(?:-pruned)?[@']", line):
                starts.append((match[1].decode(), time.perf_counter()))

    command = [*LEAFPROOF_COMMAND, "run"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE) as process:
        reader = threading.Thread(target=record_stage_starts, args=[process.stdout])
        reader.start()
        while reader.is_alive():
            name, (memory_gb, delay_seconds) = starts[-1][0], poll_child_memory()
            memory_by_stage[name] = max(memory_by_stage.get(name, 0), memory_gb)
            reader.join(max(POLL_INTERVAL_SECONDS, delay_seconds))
    if process.returncode:
        sys.exit(f"`leafproof run` failed with exit status {process.returncode}.")
    end_times, measurements = [*(start for _, start in starts[1:]), time.perf_counter()], {}
    for (name, start_time), end_time in zip(starts, end_times, strict=True):
        seconds = measurements.get(name, Measurement(0, 0)).result + end_time - start_time
        measurements[name] = Measurement(seconds, memory_by_stage.get(name, 0))
    total = Measurement(end_times[-1] - starts[0][1], max(memory_by_stage.values()))
    return measurements | {TOTAL_TITLE: total}


def measure_server_startup(project, *arguments):
    """Return the seconds until a command prints its URL, and its memory at that time."""
    start_time = time.perf_counter()
    command = [*LEAFPROOF_COMMAND, *arguments]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if b"http://" in line)
        measurement = Measurement(time.perf_counter() - start_time, measure_child_memory_gb())
        process.terminate()
    return measurement


def configure_project(project):
    """Train sprout without a teacher, as every version of leafproof can."""
    params = read_yaml(project / PARAMS)
    params["models"] = {"sprout": params["models"]["sprout"] | {"size": 128, "epochs": 1}}
    params["models"]["sprout"].pop("teacher", None)
    params["data"]["size"], params["split"]["folds"] = 128, 3
    params |= {"crossval": ["sprout"], "studies": {"seeds": {"base": "sprout", "seeds": 2}}}
    YAML().dump(params, project / PARAMS)


def measure_common_commands(checkout, project, image_directory):
    """Measure the commands that version 0.1.0 has too. Return measurements by row title."""

    def run_leafproof(*arguments):
        directory = project if project.exists() else checkout
        return run_command(directory, *LEAFPROOF_COMMAND, *arguments)

    measurements = {"`--help`": min(run_leafproof("--help") for _ in range(5))}
    measurements["`init`"] = run_leafproof("init", project, "--data", image_directory)
    configure_project(project)
    measurements |= measure_first_run(project)
    # The first repetition, which is the one that a user waits for.
    measurements["`run`, nothing to do"] = run_leafproof("run")
    YAML().dump(read_yaml(project / PARAMS) | {"export": {"declined": 0.2}}, project / PARAMS)
    measurements["`run`, after an edit to `export.declined`"] = run_leafproof("run")
    image_path = find_image(image_directory)
    return measurements | {
        "`predict`, one photo": run_leafproof("predict", MODEL_PATH, image_path),
        "`predict`, all photos": run_leafproof(
            "predict", MODEL_PATH, image_directory, "--format", "csv"
        ),
        "`explain`, one photo": run_leafproof("explain", MODEL_PATH, image_path),
        "`upgrade`": run_command(checkout, *LEAFPROOF_COMMAND, "upgrade", project),
        "`ui`, until it responds": measure_server_startup(project, "ui"),
    }


def measure_newer_commands(project, image_directory):
    def run_leafproof(*arguments):
        return run_command(project, *LEAFPROOF_COMMAND, *arguments)

    def run_python(statement):
        return run_command(project, sys.executable, "-c", f"import leafproof; {statement}")

    model_path, image_path = str(MODEL_PATH), str(find_image(image_directory))
    site_directory = project.with_name("site")
    measurements = {
        # Before `clean`, which changes DVC's cache, so that the next run cannot skip DVC.
        "Python: `Project.run`, nothing to do": run_python("leafproof.Project().run()"),
        "`evaluate`, all photos": run_leafproof("evaluate", model_path, image_directory),
        "`select`, all photos": run_leafproof("select", model_path, image_directory),
        "`clean`": run_leafproof("clean"),
    }
    if shutil.which("npm"):
        measurements["`export`, web"] = run_leafproof(
            "export", model_path, "--output", site_directory
        )
        measurements["`preview`, until it responds"] = measure_server_startup(
            project, "preview", site_directory
        )
    if find_spec("executorch"):
        measurements["`export`, ExecuTorch"] = run_leafproof(
            "export", model_path, "--target", "executorch", "--output", project.with_name("program")
        )
    return measurements | {
        "Python: `Project.load_results`": run_python("leafproof.Project().load_results()"),
        "Python: `Predictor`, one photo": run_python(
            f"leafproof.Predictor({model_path!r}).predict({image_path!r})"
        ),
    }


def find_image(directory):
    return next(directory.rglob("*.jpg", case_sensitive=False))


def measure_dataset(dataset, root, baseline):
    """Return the measurements of this checkout, and those of `baseline` if it is not None."""
    if dataset.isdecimal():
        image_directory = write_synthetic_dataset(root / "images", int(dataset), size=128)
        os.sync()  # Flush the images now, so that their writeback does not slow down the commands.
    else:
        image_directory = Path(dataset).resolve()
    measurements = measure_common_commands(REPOSITORY, root / "project", image_directory)
    measurements |= measure_newer_commands(root / "project", image_directory)
    if not baseline:
        return measurements, {}
    return measurements, measure_common_commands(baseline, root / "baseline", image_directory)


def print_table(dataset, measurements, baseline_measurements):
    headings = ["Seconds", "GB", *(["Baseline seconds", "Ratio"] if baseline_measurements else [])]
    title = f"{int(dataset):,} photos" if dataset.isdecimal() else Path(dataset).name
    print(f"\n| {' | '.join([title, *headings])} |\n{'|---' * (1 + len(headings))}|")
    for title, (seconds, memory_gb) in measurements.items():
        values = [seconds, memory_gb]
        if baseline := baseline_measurements.get(title):
            values += [baseline.result, seconds / baseline.result]
        cells = [f"{value:.2f}" for value in values] + [""] * (len(headings) - len(values))
        print(f"| {' | '.join([title, *cells])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("datasets", nargs="*", default=["600", "60000"])
    parser.add_argument("--baseline", type=Path)
    arguments = parser.parse_args()
    for dataset in arguments.datasets:
        with tempfile.TemporaryDirectory() as root:
            print_table(dataset, *measure_dataset(dataset, Path(root), arguments.baseline))


if __name__ == "__main__":
    main()
