"""Measures the duration and peak memory of `leafproof run split`, from image files to the split.

    python -m benchmarks.ingest [DIRECTORY ...]

It measures each DIRECTORY, then synthetic data sets: 200 images of 12 megapixels, and 6,000 and
60,000 small images. It needs 30 GB of temporary disk space.
"""

import os
import sys
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.cli.init import init_project
from pipeline.dataset.ingest.source_cards import SyntheticSettings
from pipeline.dataset.ingest.synthetic import LESION_RENDERERS, generate_dataset
from pipeline.records.split import Split

from .measuring import run_stages


def write_synthetic_dataset(
    output_directory: Path, image_count: int, images_per_leaf: int = 4, size: int = 256
) -> Path:
    """Write about `image_count` synthetic images to `output_directory`, and return it."""
    leaves_per_class = image_count // images_per_leaf // len(LESION_RENDERERS)
    settings = SyntheticSettings(
        leaves_per_class=leaves_per_class, shots_per_leaf=images_per_leaf, size=size
    )
    archive_path = output_directory.with_suffix(".zip")
    generate_dataset(settings, archive_path)
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(output_directory)
    return output_directory


def upscale_to_12_megapixels(path: Path) -> None:
    """Upscale the image in place to 12 megapixels. Added noise gives it a phone's file size."""
    upscaled = np.asarray(Image.open(path).resize((4000, 3000), Image.Resampling.BILINEAR))
    noise = np.random.default_rng(0).integers(-8, 9, (3000, 4000, 1), np.int16)
    Image.fromarray((upscaled + noise).clip(0, 255).astype(np.uint8)).save(path, quality=90)


def measure_ingest(source_name: str, source_directory: Path) -> float:
    """Run the stages up to `split`, print a table row, and return the duration in seconds."""
    with tempfile.TemporaryDirectory() as project_directory:
        init_project(Path(project_directory), str(source_directory), None)
        if hasattr(os, "sync"):
            os.sync()  # Flush the previous run's writes, so that they are not timed in this run.
        seconds, peak_memory_gb = run_stages(project_directory, "split")
        split = Split.load(Path(project_directory, "data", "split.json"))
    image_count, group_count = len(split.indices), len(set(split.groups))
    print(
        f"| {source_name} | {image_count:,} | {group_count:,} "
        f"| {seconds:.0f} | {peak_memory_gb:.2f} |",
        flush=True,
    )
    return seconds


def main(source_directories: list[Path]) -> None:
    print("| Source | Photos | Groups | Seconds | Peak GB |\n|---|---|---|---|---|")
    for directory in source_directories:
        measure_ingest(directory.name, directory)
    with tempfile.TemporaryDirectory() as work_directory:
        directory = write_synthetic_dataset(
            Path(work_directory, "high-resolution"), 200, images_per_leaf=2
        )
        with ProcessPoolExecutor() as pool:
            list(pool.map(upscale_to_12_megapixels, directory.rglob("*.jpg")))
        mean_size_mb = np.mean([path.stat().st_size for path in directory.rglob("*.jpg")]) / 1e6
        measure_ingest(f"Synthetic, 12 megapixels, {mean_size_mb:.1f} MB each", directory)
        small_set_seconds, large_set_seconds = (
            measure_ingest(
                "Synthetic",
                write_synthetic_dataset(Path(work_directory, str(image_count)), image_count),
            )
            for image_count in (6_000, 60_000)
        )
    time_ratio = large_set_seconds / small_set_seconds
    print(f"\nTen times as many photos take {time_ratio:.1f} times as long.")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
