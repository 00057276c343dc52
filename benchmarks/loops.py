"""Training throughput of the papers' networks, in leafproof's loop and in a plain PyTorch loop.

    python -m benchmarks.loops [PHOTOS] [--loader]

PHOTOS has a subdirectory for each class. Without it, the images are synthetic. Throughput includes
data loading. The benchmark uses the GPU if there is one, and needs neither DVC nor MLflow.
With --loader, it measures only the CPU time of data loading, and needs no GPU.
"""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from pipeline.base.parallel import get_cpu_count
from pipeline.base.process import configure_process, retain_freed_memory
from pipeline.base.settings import read_yaml
from pipeline.dataset.ingest.synthetic import LESION_RENDERERS, render_leaf_images
from pipeline.io.images import decode_image
from pipeline.models.classifier import IMAGENET
from pipeline.records.split import ImageSubset
from pipeline.runtime.device import describe_device, select_device
from pipeline.runtime.forward import move_to_device
from pipeline.training import data_loader
from pipeline.training.config import AugmentationPolicy, Plan
from pipeline.training.data_loader import WORKER_START_METHOD
from pipeline.training.loop import fit_model

from . import plain_networks
from .measuring import call_in_subprocess

QUICK_PRESET_PATH = Path(__file__).parents[1] / "pipeline" / "presets" / "quick.yaml"
AUGMENTATION_STEPS = read_yaml(QUICK_PRESET_PATH)["augment"]
MODEL_ENTRIES = {
    "v2plantnet": {"family": "v2plantnet"},
    "es-shufflenetv2": {"family": "shufflenetv2", "activation": "elu", "attention": "sgse"},
}
PLAIN_BUILDERS = {
    "v2plantnet": plain_networks.build_v2plantnet,
    "es-shufflenetv2": plain_networks.build_es_shufflenetv2,
}
# torchvision's equivalents of AUGMENTATION_STEPS.
PLAIN_TRANSFORMS = {
    "v2plantnet": [
        v2.RandomApply(
            [v2.RandomAffine(20, (0.1, 0.1), (0.9, 1.1), 5, v2.InterpolationMode.BILINEAR)], 0.5
        ),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.RandomApply([v2.ColorJitter(0.1, 0.1)], 0.5),
        *(v2.ToImage(), v2.ToDtype(torch.float32, scale=True)),
    ],
    "es-shufflenetv2": [
        v2.RandomHorizontalFlip(),
        v2.RandomApply(
            [v2.RandomAffine(30, None, (0.85, 1.15), None, v2.InterpolationMode.BILINEAR)], 0.8
        ),
        v2.RandomApply([v2.ColorJitter(contrast=0.2)], 0.5),
        *(v2.ToImage(), v2.ToDtype(torch.float32, scale=True)),
        v2.RandomApply([v2.GaussianNoise(sigma=0.025)], 0.2),
        v2.Normalize(*IMAGENET),
    ],
}
IMAGE_COUNT = 640
IMAGE_SIZE_PIXELS = 256
BATCH_SIZES = (16, 32)
CPU_EPOCHS, GPU_EPOCHS = 2, 9
LOADER_IMAGE_COUNT = 96
# At this size, the time of the batched forms is that of their draws and torch calls.
TINY_SIZE_PIXELS = 4


class EpochTimer:
    """On a GPU, it excludes the first epoch, which loads CUDA's libraries and compiles kernels."""

    def __init__(self, device):
        self.timestamps = []
        if device.type == "cpu":
            self.end_epoch()

    def end_epoch(self, metrics=None):
        self.timestamps.append((time.perf_counter(), time.process_time()))

    def compute_seconds_per_image(self, image_count):
        """Return the wall time, and the CPU time of this process."""
        return np.diff(self.timestamps, axis=0).mean(0) / image_count


def measure_plain_seconds(name, plan, image_directory, sample_indices, device):
    """Return the seconds per image of a plain PyTorch loop."""
    size, recipe = plan.network.options["size"], plan.recipe
    transform = v2.Compose([v2.Resize((size, size)), *PLAIN_TRANSFORMS[name]])
    dataset = ImageFolder(image_directory, transform)
    model = PLAIN_BUILDERS[name](len(dataset.classes)).to(device)
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), recipe.learning_rate, momentum=0.9)
    else:
        optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate)
    loader = DataLoader(
        Subset(dataset, sample_indices),
        recipe.batch_size,
        shuffle=True,
        num_workers=min(get_cpu_count(), 16),
        persistent_workers=True,
        multiprocessing_context=WORKER_START_METHOD,
    )
    timer = EpochTimer(device)
    for _ in range(recipe.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
        loss.item()  # Synchronize with the device.
        timer.end_epoch()
    return timer.compute_seconds_per_image(len(sample_indices))


def measure_leafproof_seconds(name, plan, train):
    """Return the seconds per image of `fit_model`, with the process settings of a stage."""
    configure_process()
    retain_freed_memory()
    model = move_to_device(plan.network.build(train.labels.max() + 1), select_device())
    val = train.select([0, 1])  # `fit_model` requires a validation subset.
    torch.optim.SGD(model.parameters())  # Both loops exclude the first optimizer's slow imports.
    timer = EpochTimer(model.gain.device)
    fit_model(name, model, plan, train, val, None, timer.end_epoch)
    return timer.compute_seconds_per_image(len(train))


def decode_samples(samples, images_path, size=IMAGE_SIZE_PIXELS):
    """Decode `samples`, a list of (path, label) pairs, into `images_path`. Return the subset."""
    np.save(
        images_path,
        [decode_image(Path(path).read_bytes(), size).pixels for path, _ in samples],
    )
    indices, labels = np.arange(len(samples)), np.array([label for _, label in samples])
    return ImageSubset(images_path, indices, labels, groups=indices)


def compare_loops(image_directory):
    device = select_device()
    epochs = CPU_EPOCHS if device.type == "cpu" else GPU_EPOCHS
    samples = ImageFolder(image_directory).samples
    sample_indices = np.random.default_rng(0).permutation(len(samples))[:IMAGE_COUNT].tolist()
    print(f"\nPhotos per second on {describe_device(device)}, with {get_cpu_count()} cores\n")
    print("| Network | Batch | Plain | GB | leafproof | GB | Ratio | CPU ms |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        images_path = Path(temporary_directory, "images.npy")
        train = decode_samples([samples[index] for index in sample_indices], images_path)
        for (name, entry), batch_size in product(MODEL_ENTRIES.items(), BATCH_SIZES):
            recipe = {"epochs": epochs, "batch_size": batch_size, "patience": None}
            policy = AugmentationPolicy(name=name, steps=AUGMENTATION_STEPS[name])
            plan = Plan.parse(entry | recipe, policy, name)
            plain = call_in_subprocess(
                measure_plain_seconds, name, plan, image_directory, sample_indices, device
            )
            leafproof = call_in_subprocess(measure_leafproof_seconds, name, plan, train)
            (plain_seconds, _), (seconds, cpu_seconds) = plain.result, leafproof.result
            print(
                f"| {name} | {batch_size} | {1 / plain_seconds:,.0f} | {plain.peak_memory_gb:.1f} "
                f"| {1 / seconds:,.0f} | {leafproof.peak_memory_gb:.1f} "
                f"| {plain_seconds / seconds:.2f} | {1000 * cpu_seconds:.3f} |",
                flush=True,
            )


def measure_loader_milliseconds(name, train, is_batched, size=None):
    """Return the CPU time per image. A smaller `size` keeps the number of images in a chunk."""
    entry = MODEL_ENTRIES.get(name, {"family": name}) | {"epochs": 100 if size else 2}
    plan = Plan.parse(entry, AugmentationPolicy(name=name, steps=AUGMENTATION_STEPS[name]), name)
    dataset = data_loader.BatchDataset(train, plan, plan.network.build(2))
    chunk_pixels = data_loader.CHUNK_PIXELS * size**2 // IMAGE_SIZE_PIXELS**2 if size else 1
    dataset.image_size = size or dataset.image_size
    devices = ["cpu"] if is_batched else []
    with (
        patch.multiple(data_loader, BATCH_AUGMENTATION_DEVICES=devices, CHUNK_PIXELS=chunk_pixels),
        patch.dict("os.environ", LEAFPROOF_WORKERS="0"),
    ):
        start_time = time.process_time()
        image_count = sum(len(batch[0]) for batch in dataset.iterate_batches(torch.device("cpu")))
        return 1000 * (time.process_time() - start_time) / image_count


def compare_loaders(image_directory):
    retain_freed_memory()
    torch.set_num_threads(1)
    print("\nCPU milliseconds per photo\n")
    print("| Policy | albumentations | Batched | Batched, without pixels |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as directory:
        samples = ImageFolder(image_directory).samples[:LOADER_IMAGE_COUNT]
        train = decode_samples(samples, Path(directory, "images.npy"))
        tiny_train = decode_samples(samples, Path(directory, "tiny.npy"), TINY_SIZE_PIXELS)
        for name in ("sprout", *MODEL_ENTRIES):
            print(
                f"| {name} | {measure_loader_milliseconds(name, train, False):.2f} "
                f"| {measure_loader_milliseconds(name, train, True):.2f} "
                f"| {measure_loader_milliseconds(name, tiny_train, True, TINY_SIZE_PIXELS):.3f} |"
            )


def write_synthetic_images(output_directory):
    rng = np.random.default_rng(0)
    images_per_class = IMAGE_COUNT // len(LESION_RENDERERS)
    for disease in LESION_RENDERERS:
        (output_directory / disease).mkdir()
        images = render_leaf_images(disease, images_per_class, IMAGE_SIZE_PIXELS, rng)
        for index, image in enumerate(images):
            image.save(output_directory / disease / f"{index}.jpg")


def main():
    configure_process()
    parser = argparse.ArgumentParser()
    parser.add_argument("photos", nargs="?")
    parser.add_argument("--loader", action="store_true")
    arguments = parser.parse_args()
    compare = compare_loaders if arguments.loader else compare_loops
    if arguments.photos:
        compare(arguments.photos)
        return
    with tempfile.TemporaryDirectory() as image_directory:
        write_synthetic_images(Path(image_directory))
        compare(image_directory)


if __name__ == "__main__":
    main()
