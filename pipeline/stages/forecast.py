"""Prints an estimate of the remaining training time. Its output is constant."""

from ..base.params import read_params
from ..base.paths import FORECAST, SPLIT
from ..base.process import run_stage
from ..base.serialization import write_atomically
from ..experiments.forecast import estimate_training_seconds
from ..experiments.pending import list_pending_trials
from ..experiments.runner import is_ray_enabled
from ..export.onnx_graph import require_exportable
from ..records.split import Split
from ..report.formatting import format_duration

LONG_RUN_SECONDS = 3600


def main() -> None:
    if trials := list_pending_trials(read_params(), Split.load(SPLIT)):
        for trial in {repr(trial.plan.network): trial for trial in trials}.values():
            require_exportable(trial.plan.network, trial.name)
        seconds = estimate_training_seconds(trials)
        suffix = "if they all ran on this machine" if is_ray_enabled() else "on this machine"
        print(f"Trials to train: {len(trials):,}, in about {format_duration(seconds)} {suffix}.")
        if seconds > LONG_RUN_SECONDS:
            print("For a shorter run, press Ctrl-C and lower `scale` in params.yaml.")
    write_atomically(FORECAST, b"The forecast is printed, and not stored.\n")


if __name__ == "__main__":
    run_stage(main)
