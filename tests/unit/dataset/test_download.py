"""Downloads from a loopback server, which also reproduces the layout of each public data set."""

import json
import re
from urllib.parse import urlsplit

import numpy as np
import pytest
from huggingface_hub import hf_hub_url

from pipeline.base import http_retry
from pipeline.base.errors import UserError
from pipeline.base.settings import read_yaml
from pipeline.dataset.ingest.audit import audit_sources
from pipeline.dataset.ingest.download import download_file
from pipeline.dataset.ingest.source_cards import RemoteFile, read_source_card
from tests.support.archives import write_zip
from tests.support.factories import REPOSITORY, encode_image, make_random_image, write_yaml
from tests.support.http_server import record_retry_delays, serve_files

CONTENT = np.random.default_rng(0).bytes(400_000)
TOKEN = "hf_exampleToken"
HUB_PATH = "/datasets/owner/leaves/resolve/main/a.zip"
SERVER_DATE = "Tue, 05 Mar 2024 10:00:00 GMT"
CARD_DIRECTORY = REPOSITORY / "data" / "sources"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http_retry, "RETRY_DELAYS_SECONDS", (0, 0))
    with serve_files() as server:
        yield server


@pytest.fixture
def delays(monkeypatch):
    return record_retry_delays(monkeypatch)


@pytest.fixture
def hub_file(server, monkeypatch):
    """A file on huggingface.co, for which HF_ENDPOINT names `server`."""
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/mirror/")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    fields = server.publish_file(f"/mirror{HUB_PATH}", CONTENT)
    return RemoteFile(**fields | {"url": f"https://huggingface.co{HUB_PATH}"})


@pytest.mark.parametrize(
    ("failures", "expected_ranges"),
    [
        ([], [None]),
        ([(503, {}), (503, {})], [None] * 3),
        (["disconnect"] * 3, [None, "bytes=131072-", "bytes=262144-", "bytes=393216-"]),
        (["disconnect", "ignore range"], [None, "bytes=131072-"]),
    ],
)
def test_download_retries_resumes_and_caches(server, failures, expected_ranges):
    remote = RemoteFile(**server.publish_file("/a.zip", CONTENT))
    server.failures += failures
    assert download_file(remote).read_bytes() == download_file(remote).read_bytes() == CONTENT
    assert server.range_headers == expected_ranges


def test_failed_download_resumes_on_next_call(server):
    remote = RemoteFile(**server.publish_file("/a.zip", CONTENT))
    server.failures += ["disconnect", (503, {}), (503, {})]
    with pytest.raises(UserError, match="returned HTTP 503"):
        download_file(remote)
    assert download_file(remote).read_bytes() == CONTENT
    assert server.range_headers[-1] == "bytes=131072-"


def test_checksum_mismatch_is_rejected_and_not_cached(server):
    remote = RemoteFile(**server.publish_file("/a.zip", CONTENT))
    server.files["/a.zip"] = CONTENT[::-1]
    with pytest.raises(UserError, match=f"must have the SHA-256 checksum {remote.sha256}, got "):
        download_file(remote)
    server.files["/a.zip"] = CONTENT
    assert download_file(remote).read_bytes() == CONTENT


def test_missing_file_is_not_retried_and_error_omits_query(server):
    url = f"http://127.0.0.1:{server.server_port}/missing.zip"
    with pytest.raises(UserError, match=f"{url}: the server returned HTTP 404"):
        download_file(RemoteFile(url=url + "?token=secret", sha256="0" * 64))
    assert len(server.range_headers) == 1


@pytest.mark.parametrize(
    ("status", "headers", "expected_delay"),
    [
        (429, {"Retry-After": "120"}, 120),
        (503, {"retry-after": "30"}, 30),
        (403, {"Retry-After": "60"}, 60),
        (429, {"Retry-After": "Tue, 05 Mar 2024 10:04:10 GMT", "Date": SERVER_DATE}, 250),
        (429, {"Retry-After": "Tue Mar  5 10:00:45 2024", "Date": SERVER_DATE}, 45),
        (429, {"Retry-After": SERVER_DATE}, 1),
        (429, {"RateLimit": '"resolvers";r=0;t=299'}, 300),
        (429, {"RateLimit": '"api";r=9;t=280, "resolvers";r=0;t=40'}, 41),
        (429, {"RateLimit": '"resolvers";r=0;t=40', "Retry-After": "90"}, 90),
        *((429, {"Retry-After": value}, 1) for value in ("soon", "-5", "nan", "inf", "")),
    ],
)
def test_download_waits_as_server_requests(server, delays, capsys, status, headers, expected_delay):
    remote = RemoteFile(**server.publish_file("/a.zip", CONTENT))
    server.failures.append((status, headers))
    assert download_file(remote).read_bytes() == CONTENT
    assert delays == [expected_delay]
    assert f"HTTP {status}" in (output := capsys.readouterr().err)
    assert f"Retrying in {expected_delay} s (the total wait is limited to 900 s)" in output


@pytest.mark.parametrize(
    ("headers", "expected_delays", "message"),
    [
        ({"Retry-After": "86400"}, [], "retry in 86,400 s, and the total wait is limited to 900 s"),
        ({"Retry-After": "300"}, [300] * 3, "retry in 300 s"),
        ({}, [1, 2, 4, 8, 16, 32, 60, 60, 60, 60], "again in a few minutes"),
    ],
)
def test_persistent_rate_limit_stops_at_maximum_wait(
    server, hub_file, delays, headers, expected_delays, message
):
    server.failures += [(429, headers)] * 20
    with pytest.raises(UserError, match=f"rate limit was reached.*{message}.*HF_TOKEN"):
        download_file(hub_file)
    assert delays == expected_delays


def test_token_is_sent_to_endpoint_but_not_to_redirect_target(server, hub_file):
    with serve_files() as store:
        store.files, server.store_url = server.files, store.url
        assert download_file(hub_file).read_bytes() == CONTENT
    assert server.authorization_headers == [f"Bearer {TOKEN}"]
    assert store.authorization_headers == [None]


def test_token_is_not_sent_to_other_server(hub_file):
    with serve_files() as other_server:
        download_file(RemoteFile(**other_server.publish_file("/a.zip", CONTENT)))
    assert other_server.authorization_headers == [None, None]


@pytest.mark.parametrize("status", [401, 403])
def test_refusal_names_token_variable_but_not_its_value(server, hub_file, delays, status):
    server.failures.append((status, {}))
    with pytest.raises(UserError, match=rf"refused access \(HTTP {status}\).*HF_TOKEN") as error:
        download_file(hub_file)
    assert TOKEN not in str(error.value)
    assert delays == []


@pytest.mark.parametrize(("name", "value"), [("HF_TOKEN", "hf_a\u200b"), ("HF_ENDPOINT", "mirror")])
def test_invalid_variable_is_named_without_its_value(hub_file, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=f"^{name} must") as error:
        download_file(hub_file)
    assert value not in str(error.value)


@pytest.mark.parametrize(
    ("card_name", "repository", "paths"),
    [
        ("plantvillage", "mohanty/PlantVillage", ["data.zip", "leaf_grouping/leaf-map.json"]),
        (
            "beans",
            "AI-Lab-Makerere/beans",
            [f"data/{split_name}.zip" for split_name in ("train", "validation", "test")],
        ),
    ],
)
def test_card_urls_match_hub_client_at_one_commit(card_name, repository, paths):
    card = read_source_card(CARD_DIRECTORY / f"{card_name}.yaml")
    urls = [remote.url for remote in (*card.archives, card.leaf_map) if remote]
    commit = re.search("[0-9a-f]{40}", urls[0]).group()
    options = {"repo_type": "dataset", "revision": commit, "endpoint": "https://huggingface.co"}
    assert urls == [hf_hub_url(repository, path, **options) for path in paths]


def audit_bundled_card(card_name, server, tmp_path, paths_per_archive, leaf_map=None):
    """Audit a copy of the bundled card whose URLs point to generated files on `server`."""
    bundled_path = CARD_DIRECTORY / f"{card_name}.yaml"
    assert read_source_card(bundled_path).licence
    card = read_yaml(bundled_path)
    for remote, paths in zip(card["archives"], paths_per_archive, strict=True):
        files = {path: encode_image(make_random_image(seed)) for seed, path in enumerate(paths)}
        content = write_zip(tmp_path / "archive.zip", files).read_bytes()
        remote |= server.publish_file(urlsplit(remote["url"]).path, content)
    if leaf_map:
        card["leaf_map"] = server.publish_file("/leaf-map.json", json.dumps(leaf_map).encode())
    write_yaml(tmp_path / "card.yaml", card)
    audit = audit_sources({"photos": str(tmp_path / "card.yaml")}, 32, tmp_path / "images.npy")
    assert audit.origin.credit == card["credit"]
    return audit


def test_plantvillage_uses_color_images_and_leaf_map(server, tmp_path):
    image_paths = [
        "Potato___Early_blight/0a-1___RS_Early.B 8456.JPG",
        "Potato___Early_blight/0b-2___RS_Early.B 8457 copy 2.jpg",
        "Potato___healthy/0c-3___RS_HL 1735.JPG",
        "Potato___healthy/0d-4___RS_HL 9999.JPG",
    ]
    variants = ("color", "grayscale", "segmented")
    paths = [f"raw/{variant}/{path}" for variant in variants for path in image_paths]
    leaf_map = {
        "rs_early.b 8456": ["Potato___Early_blight:::200.0"],
        "rs_early.b 8457": ["Potato___Early_blight:::200.0"],
        "rs_hl 1735": ["Apple___healthy:::7.0", "Potato___healthy:::3.0"],
    }
    audit = audit_bundled_card("plantvillage", server, tmp_path, [paths], leaf_map)
    assert [image.path for image in audit.images] == [f"raw/color/{path}" for path in image_paths]
    expected_leaf_ids = [*["Potato___Early_blight:::200.0"] * 2, "Potato___healthy:::3.0", None]
    assert [image.leaf for image in audit.images] == expected_leaf_ids
    assert set(audit.exclusions) == {path for path in paths if "/color/" not in path}


def test_plantdoc_preserves_splits_and_accepts_url_characters_in_names(server, tmp_path):
    image_paths = [
        "test/Corn rust leaf/rust.jpg?w=500&h=375.jpg",
        "train/Corn rust leaf/a%20b.jpg",
        "train/Tomato two spotted spider mites leaf/1.jpg",
    ]
    paths = [
        f"PlantDoc-Dataset-5467f60/{path}"
        for path in (*image_paths, "PlantDoc_Examples.png", "README.md")
    ]
    audit = audit_bundled_card("plantdoc", server, tmp_path, [paths])
    assert [(image.split, image.label) for image in audit.images] == [
        ("test", "Corn rust leaf"),
        ("train", "Corn rust leaf"),
        ("train", "Tomato two spotted spider mites leaf"),
    ]


def test_beans_merges_three_archives(server, tmp_path):
    paths_per_archive = [
        [f"{split_name}/{label}/{label}_{split_name}.0.jpg" for label in ("bean_rust", "healthy")]
        for split_name in ("train", "validation", "test")
    ]
    audit = audit_bundled_card("beans", server, tmp_path, paths_per_archive)
    assert [image.split for image in audit.images] == ["test"] * 2 + ["train"] * 2 + ["val"] * 2
