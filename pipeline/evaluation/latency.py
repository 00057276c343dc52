"""Measures the single-image inference latency of an ONNX model."""

import statistics
import time

import numpy as np

from ..inference.predictor import INPUT_NAME, create_session

WARMUP_RUNS = 3
MIN_TIMED_RUNS = 10
MAX_TIMED_RUNS = 100
TIME_BUDGET_SECONDS = 0.2


def measure_latency_ms(serialized_model: bytes) -> float:
    """Return ONNX Runtime's median latency on one thread, at batch size 1, without decoding."""
    session = create_session(serialized_model, threads=1)
    [model_input] = session.get_inputs()
    batch = np.random.default_rng(0).integers(0, 256, (1, *model_input.shape[1:]), np.uint8)
    durations: list[float] = []
    while len(timed_durations := durations[WARMUP_RUNS:]) < MIN_TIMED_RUNS or (
        len(timed_durations) < MAX_TIMED_RUNS and sum(timed_durations) < TIME_BUDGET_SECONDS
    ):
        start_time = time.perf_counter()
        session.run(None, {INPUT_NAME: batch})
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(timed_durations)
