from pathlib import Path

from pipeline.base.paths import SPLIT
from pipeline.cli.clean import _list_stale_features
from pipeline.experiments.plans import build_model_plans
from pipeline.records.image_array import prepare_image_array
from pipeline.records.split import Split
from pipeline.runtime.feature_cache import FeatureCache
from pipeline.stages import audit, plan, split
from tests.support.factories import (
    TINY_FOUNDATION,
    make_leaf_files,
    read_preset,
    write_files,
    write_yaml,
)


def test_features_are_stale_once_their_image_or_input_size_is_unused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = make_leaf_files({"rust": "rust", "healthy": "healthy"}, 12, 1)
    write_files(Path("photos"), files)
    params = read_preset("demo") | {"prune": {}, "crossval": [], "studies": {}}
    params |= {"sources": {"photos": "photos"}, "split": {"folds": 3}, "data": {"size": 48}}

    def plan_model(size):
        params["models"] = {"large": TINY_FOUNDATION | {"size": size}}
        write_yaml(Path("params.yaml"), params)
        plan.main()

    plan_model(48)
    audit.main()
    split.main()
    train = Split.load(SPLIT).get_subset(prepare_image_array(), "train")
    model = build_model_plans(params)["large"].network.build(2)
    FeatureCache(model, train).fill(model)
    feature_paths = list(Path(".leafproof_cache/features").glob("*/*"))
    assert len(feature_paths) == len(train)
    feature_paths[0].with_name("notes.txt").touch()
    assert _list_stale_features() == []

    (removed_image_path := feature_paths[0].with_name("0" * 24)).touch()
    assert [path.name for path in _list_stale_features()] == [removed_image_path.name]

    plan_model(32)
    expected = {path.name for path in (*feature_paths, removed_image_path)}
    assert {path.name for path in _list_stale_features()} == expected
