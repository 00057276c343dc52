"""Injects duplicates into a data set, and compares how leafproof and cleanvision detect them.

pip install cleanvision
python -m benchmarks.copies DIRECTORY
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy.cluster.hierarchy import DisjointSet

from pipeline.base.parallel import map_in_threads
from pipeline.base.process import configure_process
from pipeline.dataset.grouping import find_duplicates
from pipeline.io.images import decode_image

DECODE_SIZE_PIXELS = 256
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
TRANSFORMS = ("identical", "recompressed", "resized", "reoriented", "cropped", "combined")
MAX_DUPLICATES_PER_TRANSFORM = 150  # Each image is duplicated at most once.
RUN_COUNT = 3  # The fastest run is reported, which excludes the cold start of both detectors.

IndexPairs = list[tuple[int, int]]


class InjectedDuplicate(NamedTuple):
    original_index: int
    transform: str


class BenchmarkDataset(NamedTuple):
    paths: list[Path]  # The originals and then the duplicates, all with random names.
    source_paths: list[Path]  # Per path, the input file from which it was created.
    duplicates: list[InjectedDuplicate]


def write_transformed_image(
    source_path: Path, output_path: Path, transform: str, rng: np.random.Generator
) -> None:
    if transform == "identical":
        shutil.copyfile(source_path, output_path)
        return
    with Image.open(source_path) as source_image:
        image = ImageOps.exif_transpose(source_image).convert("RGB")
    if transform in ("cropped", "combined"):
        # Clipping makes the most difficult crop frequent: the full 20%, all from one side.
        margins = rng.uniform(0, 0.25, 2).clip(max=0.2) * image.size
        left, top = rng.uniform(-0.25, 1.25, 2).clip(0, 1) * margins
        right, bottom = left + image.width - margins[0], top + image.height - margins[1]
        image = image.crop((left, top, right, bottom))
    if transform in ("reoriented", "combined"):
        image = image.transpose(Image.Transpose(int(rng.integers(len(Image.Transpose)))))
    if transform in ("resized", "combined"):
        image = ImageOps.scale(image, rng.uniform(0.4, 1.5))
    quality = int(rng.integers(40, 90)) if transform in ("recompressed", "combined") else 92
    image.save(output_path, "JPEG", quality=quality)


def build_dataset(image_paths: list[Path], output_directory: Path) -> BenchmarkDataset:
    """Write each image, and transformed duplicates of a random sample, to `output_directory`."""
    rng = np.random.default_rng(0)
    max_duplicates = MAX_DUPLICATES_PER_TRANSFORM * len(TRANSFORMS)
    original_indices = rng.permutation(len(image_paths))[:max_duplicates].tolist()
    duplicates = [
        InjectedDuplicate(original_index, TRANSFORMS[position % len(TRANSFORMS)])
        for position, original_index in enumerate(original_indices)
    ]
    originals = [(index, "identical") for index in range(len(image_paths))]
    paths, source_paths = [], []
    for index, transform in originals + duplicates:
        paths.append(output_directory / f"{rng.bytes(8).hex()}.jpg")
        source_paths.append(image_paths[index])
        write_transformed_image(image_paths[index], paths[-1], transform, rng)
    return BenchmarkDataset(paths, source_paths, duplicates)


def detect_with_leafproof(paths: Sequence[Path]) -> IndexPairs:
    pixels = np.empty((len(paths), DECODE_SIZE_PIXELS, DECODE_SIZE_PIXELS, 3), np.uint8)
    contents = (path.read_bytes() for path in paths)
    decoded_images = map_in_threads(partial(decode_image, size=DECODE_SIZE_PIXELS), contents)
    for index, image in enumerate(decoded_images):
        pixels[index] = image.pixels
    return [(first, second) for first, second in find_duplicates(pixels).tolist()]


def detect_with_cleanvision(paths: Sequence[Path]) -> IndexPairs:
    from cleanvision import Imagelab

    index_by_path = {str(path): index for index, path in enumerate(paths)}
    issue_types = ("exact_duplicates", "near_duplicates")
    imagelab = Imagelab(filepaths=list(index_by_path), verbose=False)
    imagelab.find_issues({name: {} for name in issue_types}, n_jobs=os.cpu_count(), verbose=False)
    return [
        (index_by_path[first_path], index_by_path[path])
        for issue_type in issue_types
        for first_path, *other_paths in imagelab.info[issue_type]["sets"]
        for path in other_paths
    ]


def evaluate_detector(
    detect_duplicates: Callable[[Sequence[Path]], IndexPairs], dataset: BenchmarkDataset
) -> dict[str, float]:
    """Return the recall per transform, the counts of other matches, and the duration."""
    durations_seconds = []
    for _ in range(RUN_COUNT):
        start_time = time.perf_counter()
        pairs = detect_duplicates(dataset.paths)
        durations_seconds.append(time.perf_counter() - start_time)
    duplicate_sets = DisjointSet(range(len(dataset.paths)))
    for first, second in pairs:
        duplicate_sets.merge(first, second)
    original_count = len(dataset.paths) - len(dataset.duplicates)
    is_detected = np.array(
        [
            duplicate_sets.connected(index, duplicate.original_index)
            for index, duplicate in enumerate(dataset.duplicates, original_count)
        ]
    )
    transforms = np.array([duplicate.transform for duplicate in dataset.duplicates])
    source_sets = [
        {dataset.source_paths[index] for index in indices} for indices in duplicate_sets.subsets()
    ]
    # The input can contain real duplicates, but a match across classes is almost certainly false.
    class_sets = [{path.parent.name for path in paths} for paths in source_sets]
    return {
        **{
            f"recall %, {name}": 100 * is_detected[transforms == name].mean() for name in TRANSFORMS
        },
        "recall %, all": 100 * is_detected.mean(),
        "matches not injected": sum(len(paths) - 1 for paths in source_sets),
        "matches across classes": sum(len(classes) - 1 for classes in class_sets),
        "seconds": min(durations_seconds),
    }


def main() -> None:
    configure_process()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="photos, in one subdirectory per class")
    directory = parser.parse_args().directory
    image_paths = sorted(
        path for path in directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES
    )
    if len(image_paths) < len(TRANSFORMS):
        parser.error(
            f"{directory} must contain at least {len(TRANSFORMS)} JPEG or PNG photos, "
            f"got {len(image_paths)}"
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        dataset = build_dataset(image_paths, Path(temporary_directory))
        leafproof_metrics = evaluate_detector(detect_with_leafproof, dataset)
        cleanvision_metrics = evaluate_detector(detect_with_cleanvision, dataset)
    print(f"{len(image_paths)} photos and {len(dataset.duplicates)} injected duplicates")
    print(f"{'':26}{'leafproof':>12}{'cleanvision':>12}")
    for name in leafproof_metrics:
        print(f"{name:26}{leafproof_metrics[name]:12.4g}{cleanvision_metrics[name]:12.4g}")
    time_ratio = leafproof_metrics["seconds"] / cleanvision_metrics["seconds"]
    print(f"{'time ratio':26}{time_ratio:12.2f}")


if __name__ == "__main__":
    main()
