"""Builders of zip and tar archives."""

import io
import tarfile
import zipfile
from compression import zstd


def write_zip(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def write_tar(path, files, symlinks=(), compression="gz"):
    """`files` maps names to bytes, and `symlinks` lists (name, target) pairs."""
    # The zstd command writes a checksum by default, but Python's module does not.
    zstd_options = {"options": {zstd.CompressionParameter.checksum_flag: 1}}
    options = zstd_options if compression == "zst" else {}
    with tarfile.open(path, f"w:{compression}", **options) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, target in symlinks:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return path
