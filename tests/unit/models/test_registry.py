"""Family lookup, code hashes, and errors when weights are loaded."""

import sys
from dataclasses import replace

import pytest

from pipeline.base.errors import UserError
from pipeline.cli.template import copy_template
from pipeline.models.registry import (
    WeightsHeader,
    list_families,
    load_family,
    load_model,
    save_model,
)
from pipeline.models.shufflenetv2 import Network
from tests.support.factories import make_tiny_plan
from tests.support.processes import run_command


def test_only_modules_with_network_and_settings_are_families():
    assert list_families() == ["foundation", "shufflenetv2", "sprout", "standard", "v2plantnet"]
    with pytest.raises(UserError, match=r"layers\.py is not a model family.*Settings or Network"):
        load_family("layers")
    with pytest.raises(UserError, match=r"Unknown model family: layer\. Choose from: found"):
        load_family("layer")


def test_override_under_old_method_name_is_rejected(monkeypatch):
    monkeypatch.setattr(Network, "initialise", lambda self: None, raising=False)
    with pytest.raises(UserError, match="Rename it to initialize_weights"):
        load_family.__wrapped__("shufflenetv2")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"blocks": [1, 0, 0]}, "Missing key"), ({"removed_setting": 1}, "removed_setting")],
)
def test_weights_of_edited_family_are_not_reported_as_corrupt(tmp_path, changes, cause):
    network = make_tiny_plan(family="v2plantnet", blocks=[0, 0, 0]).network
    model, path = network.build(2), tmp_path / "weights.safetensors"
    network = replace(network, options=network.options | changes)
    save_model(model, WeightsHeader(network=network, classes=["a", "b"]), path)
    with pytest.raises(UserError, match="is corrupt"):
        load_model(path)
    network = replace(network, code_hash="before the edit")
    save_model(model, WeightsHeader(network=network, classes=["a", "b"]), path)
    with pytest.raises(UserError, match=f"does not fit the family v2plantnet.*changed.*{cause}"):
        load_model(path)


@pytest.mark.slow
def test_trial_key_follows_running_code_and_not_later_edits(tmp_path):
    copy_template(tmp_path)
    script = """
import sys
from pipeline.training.config import AugmentationPolicy, Plan
from pipeline.training.trial import Trial

plan = Plan.parse({"family": "v2plantnet"}, AugmentationPolicy(name="none", steps=[]), "test")
for path in sys.argv[1:]:
    with open(path, "a") as file:
        file.write("EDITED = True\\n")
print(Trial("test", plan, None, None, None).compute_code_hash())
"""
    edits = [[], ["pipeline/training/loop.py"], ["pipeline/models/layers.py"], []]
    original, during_first_edit, during_second_edit, final = (
        run_command(tmp_path, sys.executable, "-c", script, *paths).stdout for paths in edits
    )
    assert original == during_first_edit
    assert len({original, during_second_edit, final}) == 3
