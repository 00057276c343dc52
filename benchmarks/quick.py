"""Times the first run of the preset quick, with all stages and folds, against a baseline.

    python -m benchmarks.quick PHOTOS PROJECT [--baseline timm|sprout]

PROJECT is a new directory, which keeps the results. The baseline is one training of the timm
recipe on the same split, or the same run without foundation.
"""

import argparse
import tempfile
from pathlib import Path

from pipeline.base.paths import IMAGES, SPLIT
from pipeline.records.split import Split

from .commands import LEAFPROOF_COMMAND, REPOSITORY, TOTAL_TITLE, measure_first_run, print_table
from .field import train_timm
from .measuring import remove_foundation, run_command


def create_project(project, image_directory):
    run_command(REPOSITORY, *LEAFPROOF_COMMAND, "init", project, "--data", image_directory)


def measure_disk_gb(project):
    """Count the hard links to a file once."""
    stats = (path.lstat() for path in project.rglob("*"))
    return sum({stat.st_ino: stat.st_size for stat in stats}.values()) / 10**9


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("image_directory", type=lambda path: Path(path).resolve())
    parser.add_argument("project", type=lambda path: Path(path).resolve())
    parser.add_argument("--baseline", choices=["timm", "sprout"], default="timm")
    arguments = parser.parse_args()
    project, image_directory = arguments.project, arguments.image_directory
    project.mkdir()
    create_project(project, image_directory)
    measurements = measure_first_run(project)
    print_table(str(image_directory), measurements, {})
    print(f"\nThe project takes {measure_disk_gb(project):.1f} GB.", flush=True)
    if arguments.baseline == "timm":
        split = Split.load(project / SPLIT)
        subsets = [split.get_subset(project / IMAGES, name) for name in ("train", "val", "test")]
        baseline_seconds, accuracy, _ = train_timm(*subsets)
        print(f"timm scores {accuracy:.1%} on the test split.")
    else:
        with tempfile.TemporaryDirectory() as directory:
            create_project(baseline := Path(directory), image_directory)
            remove_foundation(baseline)
            baseline_seconds = measure_first_run(baseline)[TOTAL_TITLE].result
            print(f"Without foundation, it takes {measure_disk_gb(baseline):.1f} GB.")
    ratio = measurements[TOTAL_TITLE].result / baseline_seconds
    print(f"The run takes {ratio:.2f} times the baseline's {baseline_seconds:.0f} s.")


if __name__ == "__main__":
    main()
