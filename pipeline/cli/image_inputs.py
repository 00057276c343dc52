"""Streams the images in the files, directories and archives on the command line."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..io.archives import is_archive, list_archive_files
from ..io.files import SourceFile, escape_non_utf8, list_directory_files, read_in_threads
from ..io.images import UnreadablePhoto


class ImageInputs:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.files = [file for path in paths for file in _list_image_files(path)]
        self.unreadable_count = 0

    def map_files[Result](
        self, progress_title: str, function: Callable[[bytes], Result]
    ) -> Iterator[tuple[str, Result]]:
        """Yield each path with `function(content)`. Report unreadable images on standard error."""
        # On a terminal, the printed results already show the progress.
        title = None if sys.stdout.isatty() else progress_title
        for file, result in read_in_threads(title, self.files, function):
            if isinstance(result, UnreadablePhoto):
                self.unreadable_count += 1
                print(f"Cannot read {file.path}: {result}.", file=sys.stderr)
            else:
                yield file.path, result


def _list_image_files(path: Path) -> list[SourceFile]:
    display_path = escape_non_utf8(str(path))
    if not path.exists():
        raise UserError(
            f"{display_path} does not exist. PATH must be a photo, a directory or an archive."
        )
    if not (path.is_dir() or is_archive(path)):
        return [SourceFile(display_path, path.stat().st_size, path.read_bytes)]
    files = list_directory_files(path) if path.is_dir() else list_archive_files(path)
    image_files = [
        replace(file, path=str(Path(display_path, file.path)))
        for file in files
        if file.may_be_image
    ]
    if not image_files:
        raise UserError(f"{display_path} contains no photos.")
    return image_files
