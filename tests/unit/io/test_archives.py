import tarfile
import zipfile

import numpy as np
import pytest

from pipeline.base.errors import UserError
from pipeline.io import archives
from pipeline.io.archives import list_archive_files
from tests.support.archives import write_tar, write_zip
from tests.support.factories import encode_image, make_random_image

PATHS = ["rust/1.jpg", "rust/2.jpg", "healthy/1.jpg"]
ARCHIVE_TYPES = [(write_zip, "a.zip"), (write_tar, "a.tar.gz")]


def make_image_files(image_format):
    return {
        path: encode_image(make_random_image(seed), image_format) for seed, path in enumerate(PATHS)
    }


@pytest.mark.parametrize(("write_archive", "archive_name"), ARCHIVE_TYPES)
@pytest.mark.parametrize(
    "entry_name", ["../x.jpg", "a/../../x.jpg", "/tmp/x.jpg", r"C:\x.jpg", r"..\x.jpg"]
)
def test_entry_outside_archive_is_rejected(tmp_path, write_archive, archive_name, entry_name):
    archive = write_archive(tmp_path / archive_name, {"a/1.jpg": b"", entry_name: b""})
    with pytest.raises(UserError, match="points outside the archive"):
        list_archive_files(archive)


def test_size_limit_is_enforced_from_entry_header(tmp_path):
    member = tarfile.TarInfo("a/huge.jpg")
    member.size = 5 * 10**9
    (tmp_path / "bomb.tar").write_bytes(member.tobuf() + bytes(2048))
    with pytest.raises(UserError, match=r"exceeds the size limit.*got at least 5,000,000,000"):
        list_archive_files(tmp_path / "bomb.tar")


def test_entry_count_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 2)
    with pytest.raises(UserError, match="exceeds the limit of 2 files"):
        list_archive_files(write_zip(tmp_path / "a.zip", dict.fromkeys(PATHS, b"")))


@pytest.mark.parametrize(("write_archive", "archive_name"), ARCHIVE_TYPES)
def test_truncated_archive_is_rejected(tmp_path, write_archive, archive_name):
    archive = write_archive(tmp_path / archive_name, make_image_files("JPEG"))
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    with pytest.raises(UserError, match="corrupt or truncated"):
        list_archive_files(archive)


@pytest.mark.parametrize(
    ("write_archive", "compression"),
    [
        *((write_tar, method) for method in ("gz", "bz2", "xz", "zst")),
        *((write_zip, method) for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)),
        *((write_zip, method) for method in (zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD)),
    ],
)
def test_corrupt_compressed_data_is_reported(tmp_path, write_archive, compression):
    archive = write_archive(tmp_path / "archive", make_image_files("BMP"), compression=compression)
    original = archive.read_bytes()
    for offset in np.random.default_rng(0).integers(len(original) // 2, size=10):
        archive.write_bytes(original[:offset] + bytes(64) + original[offset + 64 :])
        with pytest.raises(UserError, match="corrupt or truncated"):
            [file.read() for file in list_archive_files(archive)]


@pytest.mark.parametrize(
    "header", [b"", b"x" * 512, bytes(512)], ids=["truncated", "corrupt", "zeroed"]
)
def test_tar_with_invalid_header_between_entries_is_rejected(tmp_path, header):
    archive = write_tar(tmp_path / "a.tar", dict.fromkeys(PATHS, b"x" * 512), compression="")
    assert len(list_archive_files(archive)) == 3
    original = archive.read_bytes()
    archive.write_bytes(original[:2048] + (header and header + original[2560:]))
    with pytest.raises(UserError, match="corrupt or truncated"):
        list_archive_files(archive)
