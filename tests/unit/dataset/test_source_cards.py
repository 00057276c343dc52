import pytest

from pipeline.base.errors import UserError
from pipeline.dataset.ingest import source_cards
from pipeline.dataset.ingest.source_cards import RemoteFile, read_source_card

SYNTHETIC_CARD = "name: sample\ndraw: {leaves_per_class: 1, shots_per_leaf: 1, size: 32}\n"


@pytest.mark.parametrize("format_line", ["", "format: 1\n", 'format: "1"\n', "format: 2\n"])
def test_card_is_accepted_up_to_current_format(tmp_path, monkeypatch, format_line):
    monkeypatch.setattr(source_cards, "CARD_FORMAT", 2)
    (path := tmp_path / "card.yaml").write_text(format_line + SYNTHETIC_CARD)
    assert read_source_card(path).name == "sample"


def test_card_of_newer_format_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(source_cards, "CARD_FORMAT", 2)
    (path := tmp_path / "card.yaml").write_text("format: 3\n" + SYNTHETIC_CARD)
    with pytest.raises(UserError, match=r"format must be at most 2, got 3\. Upgrade leafproof"):
        read_source_card(path)


def test_card_requires_exactly_one_origin(tmp_path):
    (path := tmp_path / "card.yaml").write_text("name: sample\n")
    with pytest.raises(UserError, match="one of `archives` and `draw` must be set, got neither"):
        read_source_card(path)


def test_remote_file_requires_checksum():
    with pytest.raises(UserError, match="card: sha256 is required"):
        RemoteFile.parse({"url": "http://127.0.0.1/a.zip"}, "card")
