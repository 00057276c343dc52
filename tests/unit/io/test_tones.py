"""Sample ranges of more than 8 bits, and color spaces that a file states without an ICC profile."""

import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

from pipeline.io.images import UnreadablePhoto, convert_to_pixels, decode_image
from tests.support.factories import encode_image
from tests.unit.io.test_images import build_png, build_png_chunk, encode_any_format

Tag = ExifTags.Base
SIZE = 16
COLOR = np.random.default_rng(0).uniform(0.02, 0.98, (SIZE, SIZE, 3))  # White is 1.
GRAY = COLOR[..., 0]
PNG_HEADER_END = 33
PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By channel count.
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def quantize(tones, level, dtype="u2"):
    return (tones * level if np.dtype(dtype).kind == "f" else (tones * level).round()).astype(dtype)


def build_tiff(samples, tags=None, strip=None):
    """Return a TIFF of one strip, in the byte order of `samples`. Each tag has a single value."""
    order = ">" if samples.dtype.byteorder == ">" else "<"
    tags, channel_count = tags or {}, np.atleast_3d(samples).shape[2]
    strip = strip or samples.tobytes()
    strip = zlib.compress(strip) if tags.get(Tag.Compression) == 8 else strip
    tags = {
        Tag.ImageWidth: SIZE,
        Tag.ImageLength: SIZE,
        Tag.BitsPerSample: 8 * samples.itemsize,
        Tag.PhotometricInterpretation: 1 if channel_count == 1 else 2,
        Tag.StripOffsets: 8,
        Tag.SamplesPerPixel: channel_count,
        Tag.StripByteCounts: len(strip),
        Tag.SampleFormat: " uif".index(samples.dtype.kind),
    } | tags
    entries = b"".join(
        struct.pack(f"{order}HHIf", tag, 11, 1, value)
        if isinstance(value, float)
        else struct.pack(f"{order}HHIH2x", tag, 3, 1, value)
        for tag, value in sorted(tags.items())
    )
    header = struct.pack(f"{order}2sHI", b"MM" if order == ">" else b"II", 42, 8 + len(strip))
    return header + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def insert_png_chunk(data, chunk_type, content):
    return data[:PNG_HEADER_END] + build_png_chunk(chunk_type, content) + data[PNG_HEADER_END:]


def build_16_bit_png(samples, significant_bits=None):
    channel_count = np.atleast_3d(samples).shape[2]
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    data = build_png(SIZE, SIZE, 16, PNG_COLOR_TYPES[channel_count], scanlines)
    if significant_bits:
        return insert_png_chunk(data, b"sBIT", bytes([significant_bits] * channel_count))
    return data


def assert_tones(data, expected):
    assert np.abs(decode_image(data, SIZE).pixels - 255 * np.atleast_3d(expected)).max() <= 1


@pytest.mark.parametrize("exposure", [1, 0.1])
@pytest.mark.parametrize("bit_depth", [10, 12, 14])
@pytest.mark.parametrize("tones", [GRAY, COLOR], ids=["gray", "color"])
def test_tagged_bit_depth_sets_scale_for_any_exposure(tones, bit_depth, exposure):
    level, tones = 2**bit_depth - 1, tones * exposure
    assert_tones(build_16_bit_png(quantize(tones, level), bit_depth), tones)
    assert_tones(build_16_bit_png(quantize(GRAY, 65535), bit_depth), GRAY)  # As the standard asks.
    for dtype in ("<u2", ">u2"):
        for tags in (
            {Tag.SMaxSampleValue: level},
            {Tag.MaxSampleValue: level, Tag.Compression: 8},
        ):
            assert_tones(build_tiff(quantize(tones, level, dtype), tags), tones)


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14])
@pytest.mark.parametrize("tones", [GRAY, COLOR], ids=["gray", "color"])
@pytest.mark.parametrize("encode", [build_tiff, build_16_bit_png])
def test_untagged_low_bit_depth_is_rejected(encode, tones, bit_depth):
    with pytest.raises(UnreadablePhoto, match=f"^{bit_depth}-bit values in 16-bit samples"):
        decode_image(encode(quantize(tones, 2**bit_depth - 1)), SIZE)


def test_max_sample_value_that_is_statistic_or_default_is_ignored():
    samples = quantize(GRAY / 2, 65535)
    assert_tones(build_tiff(samples, {Tag.MaxSampleValue: int(samples.max())}), GRAY / 2)
    samples = quantize(GRAY / 2, 1, "f4")
    for tag_value in (float(samples.max()), 3e38):
        assert_tones(build_tiff(samples, {Tag.SMaxSampleValue: tag_value}), GRAY / 2)
    with pytest.raises(UnreadablePhoto, match="12-bit values"):
        decode_image(build_tiff(quantize(GRAY, 4095), {Tag.MaxSampleValue: 65535}), SIZE)


def test_packed_12_bit_tiff_uses_bits_per_sample():
    samples = quantize(GRAY, 4095)
    strip = bytes.fromhex("".join(f"{sample:03x}" for sample in samples.flat))
    assert_tones(build_tiff(samples, {Tag.BitsPerSample: 12}, strip), GRAY)


@pytest.mark.parametrize("exposure", [1, 0.3])
def test_16_bit_color_keeps_high_bytes(exposure):
    samples = quantize(COLOR * exposure, 65535)
    for data in (build_tiff(samples), build_16_bit_png(samples)):
        assert np.array_equal(decode_image(data, SIZE).pixels, samples >> 8)


def test_dark_16_bit_image_is_recognized_by_profile_tag_or_8_bit_origin():
    samples = quantize(tones := GRAY / 8, 65535)
    assert_tones(encode_image(samples, "TIFF", icc_profile=SRGB_PROFILE), tones)
    assert_tones(build_tiff(samples, {Tag.MaxSampleValue: 65535}), tones)
    assert_tones(build_tiff(quantize(tones, 255) * 257), tones)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("tones", [GRAY, COLOR], ids=["gray", "color"])
def test_12_bit_png_with_alpha_is_composited(tones, opaque):
    alpha = (GRAY > 0.5)[..., None]
    samples = np.dstack([quantize(tones, 4095), quantize(alpha, opaque)])
    assert_tones(build_16_bit_png(samples, 12), np.where(alpha, np.atleast_3d(tones), 1))


def test_orientation_applies_to_12_bit_color():
    samples, exif = quantize(COLOR, 4095), Image.Exif()
    exif[Tag.Orientation] = 6
    png = insert_png_chunk(build_16_bit_png(samples, 12), b"eXIf", exif.tobytes()[6:])
    for data in (png, build_tiff(samples, {Tag.MaxSampleValue: 4095, Tag.Orientation: 6})):
        assert_tones(data, np.rot90(COLOR, -1))


@pytest.mark.parametrize(
    ("dtype", "level"),
    [
        *(("f4", level) for level in (1, 255, 65535)),
        *(("i4", level) for level in (255, 65535, 2**31 - 1)),
        *(("u4", level) for level in (255, 65535, 2**32 - 1)),
        ("i2", 32767),
    ],
)
@pytest.mark.parametrize("exposure", [1, 0.6])
def test_conventional_range_is_recognized(dtype, level, exposure):
    assert_tones(build_tiff(quantize(GRAY * exposure, level, dtype)), GRAY * exposure)


@pytest.mark.parametrize("level", [100.0, 4095.0, 10_000.0, 750.0])
def test_float_range_is_read_from_tag_or_rejected(level):
    samples = quantize(GRAY, level, "f4")
    assert_tones(build_tiff(samples, {Tag.SMaxSampleValue: level}), GRAY)
    with pytest.raises(UnreadablePhoto, match="floating-point samples of unknown range"):
        decode_image(build_tiff(samples), SIZE)


@pytest.mark.filterwarnings("error")
def test_nan_is_white_and_outliers_are_clipped():
    samples, expected = GRAY.astype("f4"), GRAY.copy()
    samples[0, :4], expected[0, :4] = (np.nan, np.inf, -np.inf, 3e38), (1, 1, 0, 1)
    assert_tones(build_tiff(samples), expected)


def test_white_is_zero_tiff_is_inverted():
    assert_tones(build_tiff(quantize(GRAY, 65535), {Tag.PhotometricInterpretation: 0}), 1 - GRAY)


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (np.full((SIZE, SIZE), np.nan, "f4"), "NaN or infinite"),
        (quantize(2 * GRAY - 1, 1, "f4"), "negative samples"),
        (quantize(GRAY, 2**24 - 1, "i4"), "24-bit values in 32-bit samples"),
        (quantize(COLOR, 1, "f4"), "32-bit floating-point samples, 3 per pixel"),
        (quantize(GRAY, 1, ">f8"), "64-bit floating-point samples, 1 per pixel"),
        (quantize(COLOR, 255, "u4"), "32-bit integer samples, 3 per pixel"),
    ],
)
def test_unsupported_samples_are_rejected_with_cause(samples, reason):
    with pytest.raises(UnreadablePhoto, match=reason):
        decode_image(build_tiff(samples), SIZE)


def test_pillow_image_has_same_tones_as_file():
    samples = quantize(GRAY, 255, "f4")
    expected = decode_image(build_tiff(samples), SIZE).pixels
    assert np.array_equal(convert_to_pixels(Image.fromarray(samples), SIZE), expected)


@given(st.integers(8, 16), st.floats(0.01, 1), st.booleans())
def test_any_exposure_has_true_scale_or_is_rejected(bit_depth, exposure, is_tagged):
    level = 2**bit_depth - 1
    samples = quantize(COLOR * exposure, level)
    with suppress(UnreadablePhoto):
        tags = {Tag.MaxSampleValue: level} if is_tagged else {}
        if (
            is_tagged or bit_depth != 15
        ):  # Untagged 15-bit data equals 16-bit data at half exposure.
            assert_tones(build_tiff(samples, tags), samples / level)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow warns about each invalid tag.
@given(st.integers(0, 2**16), st.integers(0, 255))
def test_corrupt_tiff_directory_raises_only_unreadable_photo(index, value):
    data = bytearray(build_tiff(quantize(COLOR, 1, "f4")))
    data[-1 - index % 102] = value
    with suppress(UnreadablePhoto):
        decode_image(bytes(data), SIZE)


def encode_with_nclx(color, image_format, primaries, transfer, **options):
    image = Image.new("RGB", (64, 64), color)
    if image_format == "PNG":
        data = encode_image(image, "PNG", **options)
        return insert_png_chunk(data, b"cICP", bytes([primaries, transfer, 0, 1]))
    data = encode_any_format(image, image_format, quality=100, **options)
    offset = data.index(b"colrnclx") + 8
    return data[:offset] + struct.pack(">HH", primaries, transfer) + data[offset + 4 :]


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    [
        (1, 13, (200, 60, 40), (200, 60, 40)),
        (2, 2, (200, 60, 40), (200, 60, 40)),
        (12, 13, (185, 72, 51), (200, 60, 40)),  # Display P3.
        (9, 13, (166, 81, 51), (200, 60, 40)),  # BT.2020.
        (9, 16, (108, 108, 108), (125, 125, 125)),  # PQ: 41.6 of 203 nits.
        (9, 18, (128, 128, 128), (138, 138, 138)),  # HLG: 51.2 of 203 nits.
        (1, 8, (55, 55, 55), (128, 128, 128)),  # Linear.
    ],
)
def test_nclx_color_space_is_converted_to_srgb(image_format, primaries, transfer, stored, expected):
    pixels = decode_image(encode_with_nclx(stored, image_format, primaries, transfer), SIZE).pixels
    assert np.abs(pixels - np.array(expected)).max() <= 3


def test_icc_profile_overrides_nclx():
    data = encode_with_nclx((185, 72, 51), "PNG", 12, 13, icc_profile=SRGB_PROFILE)
    assert_tones(data, np.array([[(185, 72, 51)]]) / 255)


def test_unsupported_nclx_is_rejected_with_its_codes():
    with pytest.raises(UnreadablePhoto, match="nclx primaries 10, transfer 17"):
        decode_image(encode_with_nclx("gray", "AVIF", 10, 17), SIZE)
