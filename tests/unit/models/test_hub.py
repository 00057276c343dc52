"""Pretrained weights, fetched by the real clients from a loopback server."""

import hashlib
import json
import shutil
from io import BytesIO
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save

from pipeline.base.errors import UserError
from pipeline.models import hub, sprout, standard
from pipeline.models.hub import fetch_pretrained_file
from pipeline.models.weights_lock import LOCK_PATH
from tests.support.http_server import record_retry_delays, serve_files

REPOSITORY = "owner/network"
WEIGHTS = b"weights"
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()
OLD_COMMIT, PINNED_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40, "c" * 40
TOKEN = "hf_exampleToken"
TIMM_NETWORK = "test_resnet.r160_in1k"
TIMM_REPOSITORY = f"timm/{TIMM_NETWORK}"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(hub, "PINNED_COMMITS", {(REPOSITORY, SHA256): PINNED_COMMIT})
    with serve_files() as server:
        # huggingface_hub reads its environment variables once, on import.
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield server


def push_commit(server, commit, content, repository=REPOSITORY, filename="model.safetensors"):
    for revision in ("main", commit):
        path = f"/{repository}/resolve/{revision}/{filename}"
        server.files[path], server.commits[path] = content, commit


def make_timm_weights(value):
    weights = timm.create_model(TIMM_NETWORK).state_dict()
    weights["bn1.bias"].fill_(value)
    return weights


def serialize_pickle(weights):
    torch.save(weights, stream := BytesIO())
    return stream.getvalue()


def load_initial_bias(network=TIMM_NETWORK):
    """Fetch and load the weights as the stages do, and return the value of `make_timm_weights`."""
    settings = standard.Settings(network=network, size=32)
    settings.fetch_weights()
    model = standard.Network(settings, 2)
    model.initialize_weights()
    return model.stem.bn1.bias[0].item()


def test_sprout_weights_have_pinned_commit():
    assert (sprout.PRETRAINED_REPOSITORY, sprout.PRETRAINED_SHA256) in hub.PINNED_COMMITS


def test_pinned_commit_is_fetched_after_upstream_change_and_cached(server):
    push_commit(server, PINNED_COMMIT, WEIGHTS)
    push_commit(server, NEW_COMMIT, b"other weights")
    assert fetch_pretrained_file(REPOSITORY, SHA256).read_bytes() == WEIGHTS
    server.authorization_headers.clear()
    assert fetch_pretrained_file(REPOSITORY, SHA256).read_bytes() == WEIGHTS
    assert server.authorization_headers == []


def test_weights_cached_from_main_branch_are_found_offline(server, monkeypatch):
    push_commit(server, OLD_COMMIT, WEIGHTS)
    cached_path = fetch_pretrained_file(f"{REPOSITORY}@main", SHA256)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch_pretrained_file(REPOSITORY, SHA256) == cached_path
    with pytest.raises(UserError, match="not cached, and HF_HUB_OFFLINE is set"):
        fetch_pretrained_file("owner/other", SHA256)


def test_checksum_mismatch_is_rejected(server):
    push_commit(server, PINNED_COMMIT, b"other weights")
    with pytest.raises(UserError, match=f"its SHA-256 must be {SHA256}"):
        fetch_pretrained_file(REPOSITORY, SHA256)


def test_rate_limits_of_metadata_and_content_requests_are_awaited(server, monkeypatch):
    delays = record_retry_delays(monkeypatch)
    push_commit(server, PINNED_COMMIT, WEIGHTS)
    dates = {
        "Date": "Tue, 05 Mar 2024 10:00:00 GMT",
        "Retry-After": "Tue, 05 Mar 2024 10:02:00 GMT",
    }
    server.failures += [(429, {"RateLimit": '"resolvers";r=0;t=280'}), None, (429, dates)]
    assert fetch_pretrained_file(REPOSITORY, SHA256).read_bytes() == WEIGHTS
    assert delays == [281, 120]


def test_token_is_sent_to_endpoint_but_not_to_redirect_target(server):
    push_commit(server, PINNED_COMMIT, WEIGHTS)
    with serve_files() as store:
        store.files, server.store_url = server.files, store.url
        fetch_pretrained_file(REPOSITORY, SHA256)
    assert set(server.authorization_headers) == {f"Bearer {TOKEN}"}
    assert set(store.authorization_headers) == {None}


@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (429, {"Retry-After": "3600"}, "rate limit was reached.*retry in 3,600 s"),
        (401, {}, r"refused access \(HTTP 401\).*HF_TOKEN"),
        (403, {}, r"refused access \(HTTP 403\).*HF_TOKEN"),
        (404, {"X-Error-Code": "RevisionNotFound"}, "lacks the repository, the commit or the file"),
    ],
)
def test_error_names_cause_but_not_token(server, capfd, status, headers, cause):
    server.failures.append((status, headers))
    with pytest.raises(UserError, match=f"cannot be fetched: .*{cause}") as error:
        fetch_pretrained_file(REPOSITORY, SHA256)
    assert TOKEN not in str(error.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("filename", "serialize"),
    [
        ("model.safetensors", save),
        pytest.param("pytorch_model.bin", serialize_pickle, marks=pytest.mark.slow),
    ],
)
def test_lock_file_pins_timm_weights_until_network_names_commit(server, filename, serialize):
    push_commit(server, OLD_COMMIT, serialize(make_timm_weights(1)), TIMM_REPOSITORY, filename)
    assert load_initial_bias() == 1
    assert json.loads(LOCK_PATH.read_bytes())["weights"] == {TIMM_REPOSITORY: OLD_COMMIT}

    push_commit(server, NEW_COMMIT, serialize(make_timm_weights(2)), TIMM_REPOSITORY, filename)
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert load_initial_bias() == 1
    assert load_initial_bias(f"{TIMM_NETWORK}@{NEW_COMMIT}") == 2


def test_timm_weights_cached_from_main_branch_are_pinned_offline(server, monkeypatch):
    push_commit(server, OLD_COMMIT, save(make_timm_weights(1)), TIMM_REPOSITORY)
    timm.create_model(TIMM_NETWORK, pretrained=True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_initial_bias() == 1
    assert OLD_COMMIT in LOCK_PATH.read_text()


@pytest.mark.slow
def test_timm_weights_at_url_are_retried_and_pinned_by_checksum(server, monkeypatch):
    delays = record_retry_delays(monkeypatch)
    url = server.publish_file("/weights.pth", serialize_pickle(make_timm_weights(1)))["url"]
    config = timm.models._registry._model_pretrained_cfgs[TIMM_NETWORK]
    monkeypatch.setattr(config, "hf_hub_id", None)
    monkeypatch.setattr(config, "url", url)
    server.failures.append((429, {"Retry-After": "20"}))
    assert (load_initial_bias(), delays) == (1, [20])

    server.publish_file("/weights.pth", serialize_pickle(make_timm_weights(2)))
    shutil.rmtree(Path("torch"))
    with pytest.raises(UserError, match=r"must have the SHA-256 .* from pretrained\.lock"):
        load_initial_bias()


def test_invalid_lock_file_is_rejected(server):
    LOCK_PATH.write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="Upgrade leafproof"):
        load_initial_bias()
