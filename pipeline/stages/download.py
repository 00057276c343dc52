"""Downloads or generates one source, and writes the fingerprint that the audit stage depends on."""

import shutil
from pathlib import Path

from ..base.params import read_params
from ..base.paths import DOWNLOADS
from ..base.process import run_stage
from ..dataset.ingest.source_cards import read_source_card
from ..dataset.ingest.sources import SYNTHETIC_ARCHIVE, hash_source, list_source_files
from ..dataset.ingest.synthetic import generate_dataset


def main(source_name: str) -> None:
    source = Path(read_params()["sources"][source_name])
    output_directory = DOWNLOADS / source_name
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True, exist_ok=True)
    if card := read_source_card(source):
        if card.draw:
            generate_dataset(card.draw, SYNTHETIC_ARCHIVE)
        list_source_files(source)  # Downloads and validates the card's archives.
    (output_directory / "fingerprint").write_bytes(hash_source(source).encode())


if __name__ == "__main__":
    run_stage(main)
