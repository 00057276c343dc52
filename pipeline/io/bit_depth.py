"""Reduces images with 12-bit, 16-bit, 32-bit or floating-point samples to 8 bits."""

import struct
import sys
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from .image_errors import UnreadablePhoto
from .image_tags import find_png_chunk
from .sample_ranges import (
    FIX_HINT,
    UINT16_MAX,
    infer_white_level,
    interpret_significant_bits,
    validate_max_sample_tag,
)

type TiffTags = Mapping[int, object]

Tag = ExifTags.Base
PNG_BIT_DEPTH_OFFSET = 24
TIFF_UNSIGNED, TIFF_FLOAT = 1, 3  # Values of SampleFormat.
TIFF_WHITE_IS_ZERO = 0  # A value of PhotometricInterpretation.
TIFF_SEPARATE_PLANES = 2  # A value of PlanarConfiguration.
# The last letter of a Pillow raw mode is its byte order: big-endian, little-endian or native.
OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def reduce_to_8_bits(image: Image.Image, data: bytes = b"") -> Image.Image:
    """Return `image` with 8-bit samples. `data` is the content of its file, if there is one."""
    tags: TiffTags = image.tag_v2 if isinstance(image, TiffImageFile) else {}
    is_png = bool(data) and isinstance(image, PngImageFile)
    bit_depth = data[PNG_BIT_DEPTH_OFFSET] if is_png else _get_tag_maximum(tags, Tag.BitsPerSample)
    if image.mode.startswith("I") or image.mode == "F":
        samples = _read_grayscale_samples(image, tags)
    elif data and bit_depth == 16 and image.mode in ("RGB", "RGBA"):
        samples = np.asarray(image).astype(np.uint16) << 8  # Pillow keeps only the high bytes.
        if samples[..., :3].max() >= 2**15:
            return image  # All 16 bits are in use, so the low bytes need no decoding.
        samples |= _decode_low_bytes(image, data)
    else:
        return image

    color_samples = samples[..., :3] if samples.ndim == 3 else samples
    if is_png:
        bit_count = int.from_bytes(find_png_chunk(data, b"sBIT")[:1])
        declared_level: float | None = interpret_significant_bits(bit_count, color_samples)
    else:
        declared_level = _read_tiff_white_level(tags, color_samples)
    if not declared_level and samples.dtype.name == "uint16" and image.info.get("icc_profile"):
        declared_level = UINT16_MAX  # A profile describes the full range.
    level = infer_white_level(color_samples, declared_level)
    if samples.ndim == 3 and level == UINT16_MAX:
        return image

    values = samples.astype(np.float32).clip(0, level) * np.float32(255 / level)
    if image.mode == "RGBA" and samples[..., 3].max() > level:
        values[..., 3] = samples[..., 3] >> 8  # The alpha channel uses all 16 bits.
    if tags.get(Tag.PhotometricInterpretation) == TIFF_WHITE_IS_ZERO:
        values = 255 - values
    # NaN marks a missing sample, which becomes white like a transparent one.
    return Image.fromarray(np.nan_to_num(values, nan=255).round().astype(np.uint8))


def reject_unsupported_tiff(data: bytes) -> None:
    """Name the sample format if `data`, which Pillow cannot open, is a TIFF of more than 8 bits."""
    tags: TiffTags = {}
    with suppress(SyntaxError, IndexError, ValueError, OSError, struct.error):
        is_big_tiff = b"+" in data[2:4]
        directory = ImageFileDirectory_v2(data[: 16 if is_big_tiff else 8])
        if 0 < directory.next < len(data):
            (stream := BytesIO(data)).seek(directory.next)
            directory.load(stream)
            tags = dict(directory)
    if (bit_depth := _get_tag_maximum(tags, Tag.BitsPerSample)) > 8:
        kind = (
            "floating-point"
            if _get_tag_maximum(tags, Tag.SampleFormat) == TIFF_FLOAT
            else "integer"
        )
        raise UnreadablePhoto(
            f"unsupported TIFF format ({bit_depth:.0f}-bit {kind} samples, "
            f"{tags.get(Tag.SamplesPerPixel, 1)} per pixel); export it as 8-bit or 16-bit RGB"
        )


def _get_tag_maximum(tags: TiffTags, tag: int, default: int = 0) -> float:
    """Return the largest of the per-channel values of `tag`, or `default` if it is not numeric."""
    try:
        return float(np.asarray(tags.get(tag, default), float).max())
    except ValueError, TypeError:
        return default


def _read_grayscale_samples(image: Image.Image, tags: TiffTags) -> np.ndarray:
    """Return the samples in the file's data type. Pillow's mode I is int32 for several types."""
    samples = np.asarray(image)
    if image.mode != "I" or not tags:
        return samples
    if _get_tag_maximum(tags, Tag.SampleFormat, TIFF_UNSIGNED) == TIFF_UNSIGNED:
        return samples.view(np.uint32)
    return samples.astype(np.int16) if _get_tag_maximum(tags, Tag.BitsPerSample) == 16 else samples


def _read_tiff_white_level(tags: TiffTags, samples: np.ndarray) -> float | None:
    bit_depth = _get_tag_maximum(tags, Tag.BitsPerSample)
    level = validate_max_sample_tag(_get_tag_maximum(tags, Tag.SMaxSampleValue), samples)
    if not level and samples.dtype.kind != "f":
        level = validate_max_sample_tag(_get_tag_maximum(tags, Tag.MaxSampleValue), samples)
    return min(level or UINT16_MAX, 2**bit_depth - 1) if 8 < bit_depth < 16 else level


def _decode_low_bytes(image: Image.Image, data: bytes) -> np.ndarray:
    """Decode the file `data` of `image` again, with the opposite byte order."""
    with (PngImageFile if image.format == "PNG" else TiffImageFile)(BytesIO(data)) as low_image:
        if (
            isinstance(low_image, TiffImageFile)
            and low_image.use_load_libtiff
            and low_image.tag_v2.get(Tag.PlanarConfiguration) == TIFF_SEPARATE_PLANES
        ):
            # libtiff ignores the raw mode for planes. The high bytes suffice to detect 16-bit data.
            if np.asarray(image)[..., :3].max() >= 2**6:
                return np.zeros((), np.uint8)
            raise UnreadablePhoto(f"at most 14-bit values in compressed 16-bit planes; {FIX_HINT}")
        is_gray_alpha = low_image.tile[0].args == "LA;16B"
        for index, tile in enumerate(low_image.tile):
            arguments: Any = tile.args if isinstance(tile.args, tuple) else (tile.args,)
            raw_mode, *options = arguments
            # "a" is premultiplied alpha, by which Pillow would divide each byte.
            raw_mode = raw_mode[:-1].replace("a", "A") + OPPOSITE_BYTE_ORDERS[raw_mode[-1]]
            raw_mode = "RGBA" if is_gray_alpha else raw_mode  # All four bytes of a pixel.
            low_image.tile[index] = tile._replace(args=(raw_mode, *options))
        ImageOps.exif_transpose(low_image, in_place=True)
        low_bytes = np.asarray(low_image)
    return low_bytes[..., [1, 1, 1, 3]] if is_gray_alpha else low_bytes
