"""Measures the report's build time and size, and a study's overhead per trial.

python -m benchmarks.report PROJECT

PROJECT must have completed a run. The report is also measured in a temporary copy of PROJECT, with
its models duplicated to a total of 15.
"""

import shutil
import sys
import tempfile
from itertools import cycle
from pathlib import Path

from ruamel.yaml import YAML

from pipeline.base.paths import PARAMS, REPORT, ModelFiles, StudyFiles
from pipeline.base.settings import read_yaml
from pipeline.records.study import StudyRecord

from .measuring import run_command

MODEL_COUNT = 15
SEED_COUNT = 10
STUDY_NAME = "overhead"


def run_stage_module(project, stage_name, *arguments):
    """Run a stage without DVC, and return its measurement."""
    return run_command(project, sys.executable, "-m", f"pipeline.stages.{stage_name}", *arguments)


def count_models(params):
    return len(params["models"]) + len(params["prune"])


def benchmark_report(project, params):
    YAML().dump(params, project / PARAMS)
    seconds, peak_memory_gb = run_stage_module(project, "report")
    size_mb = (project / REPORT).stat().st_size / 1e6
    print(
        f"| {count_models(params)} | {seconds:.1f} | {size_mb:.1f} | {peak_memory_gb:.2f} |",
        flush=True,
    )


def benchmark_study_overhead(project, params):
    """Print the time per trial outside training: startup, hashing, scoring, latency and MLflow."""
    model = {"family": "sprout", "augment": next(iter(params["augment"])), "size": 32, "epochs": 1}
    study = {"base": "small", "vary": {"blocks": [[0, 0, 0], [1, 1, 0]]}, "seeds": SEED_COUNT}
    overrides = {
        "models": {"small": model},
        "prune": {},
        "crossval": [],
        "studies": {STUDY_NAME: study},
    }
    YAML().dump(params | overrides, project / PARAMS)
    run_stage_module(project, "plan")
    total_seconds = run_stage_module(project, "study", STUDY_NAME).result
    cases = StudyRecord.load(project / StudyFiles(STUDY_NAME).record).cases
    training_seconds = [result.training.seconds for case in cases for result in case.seed_results]
    trial_count = len(training_seconds)
    overhead_seconds = (total_seconds - sum(training_seconds)) / trial_count
    print(f"\nA study of {trial_count} trials adds {overhead_seconds:.2f} s to each trial.")


def duplicate_models(project, params):
    """Copy model directories until there are MODEL_COUNT, and return params that list them all."""
    models = dict(params["models"])
    for index, name in zip(range(MODEL_COUNT - count_models(params)), cycle(params["models"])):
        copy_name = f"{name}-{index}"
        models[copy_name] = models[name]
        shutil.copytree(
            project / ModelFiles(name).directory, project / ModelFiles(copy_name).directory
        )
    return params | {"models": models}


def main(source_project):
    params = read_yaml(source_project / PARAMS)
    with tempfile.TemporaryDirectory() as temporary_directory:
        project = Path(temporary_directory, "project")
        shutil.copytree(source_project, project, ignore=shutil.ignore_patterns(".*", "mlflow"))
        print("| Models | Seconds | MB | Peak GB |\n|---|---|---|---|")
        benchmark_report(project, params)
        benchmark_report(project, duplicate_models(project, params))
        benchmark_study_overhead(project, params)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
