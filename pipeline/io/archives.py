"""Reading of zip and tar archives, without extracting them to disk."""

import posixpath
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath

from ..base.errors import UserError
from .files import SourceFile, escape_non_utf8, is_hidden

MAX_ENTRIES = 2_000_000
# Images barely compress, so a higher ratio beyond the allowance indicates a decompression bomb.
MAX_COMPRESSION_RATIO = 100
SIZE_ALLOWANCE_BYTES = 10**9
MAX_TAR_PADDING_BYTES = 10**7  # A tar ends with zero padding.
ZIP_ENCRYPTED_FLAG = 0x1

ARCHIVE_SUFFIXES = (
    *(".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2"),
    *(".tar.xz", ".txz", ".tar.zst", ".tzst"),
)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def list_archive_files(archive: Path) -> list[SourceFile]:
    """Return the files in stored order, which is the only fast read order for a compressed tar."""
    max_bytes = SIZE_ALLOWANCE_BYTES + MAX_COMPRESSION_RATIO * archive.stat().st_size
    total_bytes = 0
    files_by_path = {}
    with _translate_archive_errors(archive):
        list_entries = _list_tar_entries if tarfile.is_tarfile(archive) else _list_zip_entries
        for entry_count, entry in enumerate(list_entries(archive), 1):
            total_bytes += entry.size
            if entry_count > MAX_ENTRIES:
                raise UserError(
                    f"{archive} exceeds the limit of {MAX_ENTRIES:,} files for an archive. "
                    "Use a directory."
                )
            if total_bytes > max_bytes:
                raise UserError(
                    f"{archive} exceeds the size limit for an archive: it must extract to at most "
                    f"{max_bytes:,} bytes (1 GB plus {MAX_COMPRESSION_RATIO} times its size), "
                    f"got at least {total_bytes:,}. Use a directory."
                )
            path = _normalize_entry_path(archive, entry.path)
            if not any(is_hidden(component) for component in path.split("/")):
                files_by_path[path] = SourceFile(path, entry.size, entry.load)
    return list(files_by_path.values())


def _normalize_entry_path(archive: Path, entry_name: str) -> str:
    """Return `entry_name` as a relative POSIX path. Reject a path that points outside `archive`."""
    path = posixpath.normpath(escape_non_utf8(entry_name.replace("\\", "/")))
    if PureWindowsPath(path).root or path.split("/")[0] == "..":
        raise UserError(
            f"{archive} has an entry that points outside the archive: {path}. Recreate the archive."
        )
    return path


def _list_zip_entries(archive: Path) -> Iterator[SourceFile]:
    # macOS writes names in UTF-8 without setting the UTF-8 flag.
    zip_file = zipfile.ZipFile(archive, metadata_encoding="utf-8")

    def read_member(member: zipfile.ZipInfo) -> bytes:
        with _translate_archive_errors(archive):
            return zip_file.read(member)

    for member in zip_file.infolist():
        if member.flag_bits & ZIP_ENCRYPTED_FLAG:
            raise UserError(f"{archive} is password-protected. Extract it and use the directory.")
        if not member.filename.endswith(("/", "\\")):
            yield SourceFile(member.filename, member.file_size, partial(read_member, member))


def _list_tar_entries(archive: Path) -> Iterator[SourceFile]:
    tar_file = tarfile.open(archive)  # noqa: SIM115 (the yielded files read from it later)

    def read_member(member: tarfile.TarInfo) -> bytes:
        with _translate_archive_errors(archive):
            try:
                stream = tar_file.extractfile(member)
            except KeyError, RecursionError:
                raise UserError(
                    f"{archive} has a broken link or a link loop: {member.name} -> "
                    f"{member.linkname}. Recreate the archive."
                ) from None
            return stream.read() if stream else b""

    for member in tar_file:
        if member.issym() or member.islnk():
            base_directory = posixpath.dirname(member.name) if member.issym() else ""
            _normalize_entry_path(archive, posixpath.join(base_directory, member.linkname))
        if member.isfile() or member.issym() or member.islnk():
            yield SourceFile(member.name, member.size, partial(read_member, member))
    # tarfile treats a corrupt header as the end, and stops before the compression's checksum.
    padding = tar_file.fileobj.read(MAX_TAR_PADDING_BYTES)
    if not 0 < len(padding) < MAX_TAR_PADDING_BYTES or padding.strip(b"\0"):
        raise tarfile.ReadError


@contextmanager
def _translate_archive_errors(archive: Path) -> Iterator[None]:
    """Convert the exceptions of an unsupported or corrupt `archive` to UserError."""
    try:
        yield
    except UnicodeDecodeError, NotImplementedError:
        raise UserError(
            f"{archive} uses a legacy file name encoding or an unsupported compression method. "
            "Extract it and use the directory."
        ) from None
    except Exception as error:  # Each decompressor raises different exceptions for corrupt data.
        if isinstance(error, UserError | MemoryError) or getattr(error, "errno", None):
            raise
        raise UserError(f"{archive} is corrupt or truncated. Copy or create it again.") from None
