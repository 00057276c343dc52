"""Trains the baselines that a user might choose instead of sprout, and measures ONNX latency."""

import os
import statistics
import time
import warnings
from typing import NamedTuple

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from pipeline.models.classifier import IMAGENET
from pipeline.models.complexity import count_parameters

TIMM_NETWORK = "mobilenetv3_small_100.lamb_in1k"
TIMM_EPOCHS = 10
INPUT_SIZE_PIXELS = 224
TIMM_RESIZE_PIXELS = 256  # timm's evaluation resizes to this before its center crop.
NORMALIZATION = [transforms.ToTensor(), transforms.Normalize(*IMAGENET)]
LATENCY_ROUNDS, LATENCY_RUNS_PER_ROUND = 20, 20


class TrainingResult(NamedTuple):
    seconds: float
    accuracy: float
    parameter_count: int


def fine_tune_timm(split_directory, test_samples, onnx_path, device):
    """Fine-tune TIMM_NETWORK and export it to `onnx_path`. Only the training loop is timed.

    `split_directory` contains train/ and val/. `test_samples` is a list of (path, label) pairs.
    """
    torch.manual_seed(0)
    augmentation = [
        transforms.RandomResizedCrop(INPUT_SIZE_PIXELS, (0.5, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.15, 0.15),
    ]
    dataset = ImageFolder(
        split_directory / "train", transforms.Compose([*augmentation, *NORMALIZATION])
    )
    classes = dataset.classes
    loader = DataLoader(dataset, 32, shuffle=True, num_workers=2, multiprocessing_context="fork")
    model = timm.create_model(TIMM_NETWORK, pretrained=True, num_classes=len(classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.001, weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, TIMM_EPOCHS * len(loader))
    start_time = time.perf_counter()
    for _ in range(TIMM_EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            scheduler.step()
    loss.item()  # Synchronize with the device.
    seconds = time.perf_counter() - start_time

    model.cpu().eval()
    example = torch.zeros(1, 3, INPUT_SIZE_PIXELS, INPUT_SIZE_PIXELS)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (example,), onnx_path, dynamo=False)

    @torch.no_grad()
    def compute_accuracy(samples, resize_pixels):
        crop = [transforms.Resize(resize_pixels), transforms.CenterCrop(INPUT_SIZE_PIXELS)]
        preprocess = transforms.Compose([*crop, *NORMALIZATION])
        return statistics.mean(
            classes[model(preprocess(Image.open(path).convert("RGB"))[None]).argmax()] == label
            for path, label in samples
        )

    # Use the preprocessing with the higher validation accuracy: the full image, or timm's crop.
    val_samples = [(path, path.parent.name) for path in (split_directory / "val").glob("*/*")]
    best_resize_pixels = max(
        (INPUT_SIZE_PIXELS, TIMM_RESIZE_PIXELS),
        key=lambda resize_pixels: compute_accuracy(val_samples, resize_pixels),
    )
    accuracy = compute_accuracy(test_samples, best_resize_pixels)
    return TrainingResult(seconds, accuracy, count_parameters(model))


def train_ultralytics(split_directory, test_samples, weights, time_limit_seconds):
    """Train an Ultralytics classifier with its default settings, for `time_limit_seconds`."""
    os.environ |= {
        "YOLO_OFFLINE": "1",
        "YOLO_CONFIG_DIR": str(split_directory),
        "YOLO_VERBOSE": "false",
    }
    from ultralytics import YOLO, settings

    settings.update(sync=False, mlflow=False, dvc=False)  # Disable telemetry and tracking.
    model, start_time = YOLO(weights), time.perf_counter()
    model.train(
        data=split_directory,
        imgsz=INPUT_SIZE_PIXELS,
        time=time_limit_seconds / 3600,
        project=split_directory / "runs",
        plots=False,
    )
    seconds = time.perf_counter() - start_time
    accuracy = statistics.mean(
        model.names[model(path, verbose=False)[0].probs.top1] == label
        for path, label in test_samples
    )
    return TrainingResult(seconds, accuracy, count_parameters(model.model))


def measure_latencies_ms(onnx_paths):
    """Return each model's median latency per image in ms, in ONNX Runtime on one thread.

    The models run round-robin, so that a drift in the machine's speed affects them equally.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {
        name: onnxruntime.InferenceSession(path, options) for name, path in onnx_paths.items()
    }
    durations_seconds = {name: [] for name in onnx_paths}
    for _ in range(LATENCY_ROUNDS):
        for name, session in sessions.items():
            [input_spec] = session.get_inputs()
            image = np.random.default_rng(0).integers(0, 256, (1, *input_spec.shape[1:]), np.uint8)
            feed = {
                input_spec.name: image if "uint8" in input_spec.type else image / np.float32(255)
            }
            for _ in range(LATENCY_RUNS_PER_ROUND):
                start_time = time.perf_counter()
                session.run(None, feed)
                durations_seconds[name].append(time.perf_counter() - start_time)
    return {name: 1000 * statistics.median(seconds) for name, seconds in durations_seconds.items()}
