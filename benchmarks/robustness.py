"""Tests the difference between two trained models, clean and under each perturbation.

python -m benchmarks.robustness PROJECT MODEL BASELINE_MODEL
"""

import argparse
import os

from pipeline.base.params import read_params
from pipeline.base.paths import SPLIT, ModelFiles
from pipeline.evaluation.perturbations import PERTURBATIONS, RobustnessSettings
from pipeline.evaluation.significance import adjust_holm, compare_accuracy
from pipeline.models.registry import load_model
from pipeline.records.image_array import prepare_image_array
from pipeline.records.split import Split
from pipeline.runtime.forward import compute_outputs


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("project")
    parser.add_argument("model_names", nargs=2)
    arguments = parser.parse_args()
    os.chdir(arguments.project)
    test = Split.load(SPLIT).get_subset(prepare_image_array(), "test")
    models = [load_model(ModelFiles(name).weights)[0] for name in arguments.model_names]
    strengths = RobustnessSettings.parse(read_params()["robustness"], "robustness").get_strengths()
    perturbations = {"clean": None} | {
        name: PERTURBATIONS[name].bind_strength(strength) for name, strength in strengths.items()
    }
    comparisons = [
        compare_accuracy(
            *(compute_outputs(model, test, perturbation).correct for model in models), test.groups
        )
        for perturbation in perturbations.values()
    ]
    adjusted_p_values = adjust_holm([comparison.p_value for comparison in comparisons])
    print("| Photos | Model | Baseline | p | With Holm's correction |\n|---|---|---|---|---|")
    for name, result, p_value in zip(perturbations, comparisons, adjusted_p_values, strict=True):
        print(
            f"| {name} | {result.accuracy.value:.2%} | {result.baseline_accuracy.value:.2%} "
            f"| {result.p_value:.3f} | {p_value:.3f} |"
        )


if __name__ == "__main__":
    main()
