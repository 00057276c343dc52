"""Compares the models of the preset quick with a DINOv2 probe and the timm recipe, fold by fold.

    python -m benchmarks.field PROJECT [--folds N ...] [--only MODEL ...] [--crops PREFIX ...]

PROJECT has the preset quick, and has run at least `leafproof run split plan`. Its trial cache and
feature cache are used. Every model trains on a fold's training photos, and is scored on the fold.
"""

import argparse
import os
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeline.base.paths import SPLIT, ModelFiles, get_trial_cache_directory
from pipeline.base.process import configure_process, retain_freed_memory
from pipeline.export.abstention import ExportSettings, fit_selective_classifier
from pipeline.records.image_array import prepare_image_array
from pipeline.records.split import Split
from pipeline.runtime.device import select_device
from pipeline.runtime.feature_cache import FeatureCache
from pipeline.runtime.forward import compute_outputs, move_to_device
from pipeline.training.config import Plan
from pipeline.training.trial import Trial, run_trial

from . import peers

PROBE_PENALTIES = (100, 10)  # 1 / C. The validation subset selects one.
FEW_LABELS_PER_CLASS = 10
SEMI_SUPERVISED_LABEL_COUNT = 300


def train_timm(train, val, held_out):
    """Run the timm recipe on the decoded images of these subsets."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for name, subset in {"train": train, "val": val, "held_out": held_out}.items():
            for index, label in enumerate(subset.labels):
                (root / name / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(subset.get_image(index)).save(root / name / f"{label}/{index}.bmp")
        samples = [(path, path.parent.name) for path in root.glob("held_out/*/*")]
        return peers.fine_tune_timm(root, samples, root / "timm.onnx", select_device())


class FoldBenchmark:
    """Each method `score_*` returns an accuracy on the held-out fold."""

    def __init__(self, fold):
        self.split = Split.load(SPLIT)
        self.train, self.val, self.held_out = self.split.get_fold(prepare_image_array(), fold)
        self.foundation, self.sprout = (
            Plan.load(ModelFiles(name).plan) for name in ("foundation", "sprout")
        )
        self.order = np.random.default_rng(fold).permutation(len(self.train))

    def run_plan(self, plan, train=None, unlabeled=None):
        """With a smaller `train`, the validation labels are withheld too."""
        subsets = (train, train) if train else (self.train, self.val)
        trial = Trial("benchmark", plan, self.split, *subsets, unlabeled=unlabeled)
        model = run_trial(trial, get_trial_cache_directory()).model
        return compute_outputs(model, self.held_out).accuracy

    def select_few_labels(self):
        labels = self.train.labels[self.order]
        indices = [self.order[labels == label][:FEW_LABELS_PER_CLASS] for label in set(labels)]
        return self.train.select(np.concatenate(indices))

    def score_foundation(self):
        return self.run_plan(self.foundation)

    def score_probe(self, train=None):
        """Logistic regression on the standardized class token and mean patch token."""
        model = move_to_device(self.foundation.network.build(2), select_device())

        def build_samples(subset):
            cache, rows = FeatureCache(model, subset).fill(model), []
            for index in range(len(subset)):
                tokens, embedding = model.unpack_encoding(cache.read_vectors([index]).float())
                rows.append(torch.cat([embedding, tokens.mean(1)], 1))
            return torch.cat(rows).numpy(), subset.labels

        train_samples, val_samples = build_samples(train or self.train), build_samples(self.val)
        probes = [
            make_pipeline(StandardScaler(), LogisticRegression(alpha=alpha, max_iter=1000))
            for alpha in PROBE_PENALTIES[: 1 if train else None]
        ]
        probe = max(probes, key=lambda probe: probe.fit(*train_samples).score(*val_samples))
        return probe.score(*build_samples(self.held_out))

    def score_sprout(self):
        return self.run_plan(self.sprout)

    def score_sprout_without_teacher(self):
        recipe = self.sprout.recipe.model_copy(update={"teacher": None})
        return self.run_plan(self.sprout.model_copy(update={"recipe": recipe, "teacher": None}))

    def score_timm(self):
        return train_timm(self.train, self.val, self.held_out).accuracy

    def score_foundation_10_per_class(self):
        return self.run_plan(self.foundation, self.select_few_labels())

    def score_probe_10_per_class(self):
        return self.score_probe(self.select_few_labels())

    def score_sprout_300(self):
        return self.run_plan(
            self.sprout, self.train.select(self.order[:SEMI_SUPERVISED_LABEL_COUNT])
        )

    def score_sprout_300_and_unlabeled(self):
        labeled, rest = map(self.train.select, np.split(self.order, [SEMI_SUPERVISED_LABEL_COUNT]))
        return self.run_plan(self.sprout, labeled, replace(rest, labels=np.full(len(rest), -1)))


def print_crop_rejection(crop):
    """Train foundation without the classes that start with `crop`. Print its rejection rates."""
    split, images_path = Split.load(SPLIT), prepare_image_array()
    is_known = ~np.char.startswith(split.classes, crop)
    known, unknown = {}, {}
    for name in ("train", "val", "test"):
        subset = split.get_subset(images_path, name)
        unknown[name] = subset.select(~is_known[subset.labels])
        subset = subset.select(is_known[subset.labels])
        known[name] = replace(subset, labels=is_known.cumsum()[subset.labels] - 1)
    split = split.model_copy(update={"classes": np.array(split.classes)[is_known].tolist()})
    plan = Plan.load(ModelFiles("foundation").plan)
    model = run_trial(Trial(crop, plan, split, known["train"], known["val"])).model
    rate = ExportSettings().declined
    classifier = fit_selective_classifier(model, known["train"], known["val"], rate)

    def compute_rejection_rate(*subsets):
        outputs = [compute_outputs(model, subset) for subset in subsets]
        is_sure = [classifier.apply_rule(output.logits, output.features)[1] for output in outputs]
        return 1 - torch.cat(is_sure).float().mean()

    print(
        f"Without {crop}, foundation rejects {compute_rejection_rate(*unknown.values()):.1%} of "
        f"that crop, and {compute_rejection_rate(known['test']):.1%} of the other test photos."
    )


def main():
    models = [name.removeprefix("score_") for name in vars(FoldBenchmark) if "score_" in name]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("project", metavar="PROJECT", type=Path)
    parser.add_argument("--folds", type=int, nargs="+", default=range(5))
    parser.add_argument("--only", dest="models", nargs="+", choices=models, default=models)
    parser.add_argument("--crops", nargs="+", help="instead, leave out each of these crops in turn")
    arguments = parser.parse_args()
    configure_process()
    retain_freed_memory()
    os.chdir(arguments.project)
    if arguments.crops:
        for crop in arguments.crops:
            print_crop_rejection(crop)
        return
    benchmarks = [FoldBenchmark(fold) for fold in arguments.folds]
    print("| Model | Mean | Folds |\n|---|---|---|")
    for name in arguments.models:
        scores = [getattr(benchmark, f"score_{name}")() for benchmark in benchmarks]
        folds = ", ".join(f"{100 * score:.1f}" for score in scores)
        print(f"| {name} | {statistics.mean(scores):.1%} | {folds} |", flush=True)


if __name__ == "__main__":
    main()
