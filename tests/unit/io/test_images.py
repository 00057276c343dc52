import json
import struct
import sys
import zlib
from io import BytesIO

import numpy as np
import onnx.parser
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from pipeline.io.images import UnreadablePhoto, decode_image
from tests.support.factories import REPOSITORY, encode_image, make_random_image
from tests.support.processes import run_command

COLORS = np.array([[(200, 40, 40), (40, 160, 60)], [(30, 60, 190), (128, 128, 128)]], np.uint8)
QUADRANT_IMAGE = Image.fromarray(COLORS).resize((96, 64), Image.Resampling.NEAREST)
SIZE_200_MEGAPIXELS = (16320, 12240)

# Its class scores are the mean red, green and blue values.
COLOR_MODEL = """
<ir_version: 9, opset_import: ["": 17]>
color_model (uint8[N, 32, 32, 3] photos)
    => (float[N, 3] probabilities, bool[N] sure, float[N] strangeness, float[N, 3] features) {
    pixels = Cast<to = 1>(photos)
    features = ReduceMean<axes = [1, 2], keepdims = 0>(pixels)
    probabilities = Softmax(features)
    strangeness = ReduceMax<axes = [1], keepdims = 0>(probabilities)
    sure = Cast<to = 9>(strangeness)
}
"""
COLOR_MODEL_CARD = {
    "format": 1,
    "classes": ["red", "green", "blue"],
    "photo_size": 32,
    "input_size": 32,
    "drawn": True,
    "rule": {"temperature": 1, "least_confidence": 0, "most_strangeness": 1, "declined": 0},
    "origin": {},
}

# Prints one label or error per image, and fails if Predictor changes process-wide state.
HOST_PROGRAM = """
import sys, types, warnings
import numpy, onnxruntime  # Importing these may add warnings filters.
from PIL import Image

class ReadOnlyLimitModule(types.ModuleType):
    def __setattr__(self, name, value):
        assert name != "MAX_IMAGE_PIXELS", "The limit must not change, even temporarily."
        super().__setattr__(name, value)

def get_process_state():
    registries = Image.OPEN, Image.SAVE, Image.MIME, Image.EXTENSION
    return Image.MAX_IMAGE_PIXELS, list(warnings.filters), [dict(entry) for entry in registries]

Image.init()
Image.__class__ = ReadOnlyLimitModule
warnings.simplefilter("error", Image.DecompressionBombWarning)
initial_state = get_process_state()

from pipeline import Predictor, UnreadablePhoto

assert get_process_state() == initial_state
predictor = Predictor(sys.argv[1])
for path in sys.argv[2:]:
    try:
        print(predictor.predict(path).label)
    except UnreadablePhoto as error:
        print(error)
    assert get_process_state() == initial_state
assert "HEIF" not in Image.OPEN
"""


def encode_any_format(image, image_format, **options):
    """Like `encode_image`, but it also writes HEIF, without registering HEIF with Pillow."""
    if image_format != "HEIF":
        return encode_image(image, image_format, **options)
    pillow_heif.from_pillow(image).save(stream := BytesIO(), **options)
    return stream.getvalue()


def decode_quadrant_colors(data):
    return decode_image(data, 32).pixels[8::16, 8::16].astype(int)


def build_png_chunk(chunk_type, content):
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)


def build_png(width, height, bit_depth, color_type, scanlines):
    header = struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, 0)
    chunks = (
        build_png_chunk(b"IHDR", header),
        build_png_chunk(b"IDAT", zlib.compress(scanlines)),
        build_png_chunk(b"IEND", b""),
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def build_jpeg_with_declared_size(width, height):
    data = encode_image(Image.new("L", (123, 45)))
    return data.replace(struct.pack(">HH", 45, 123), struct.pack(">HH", height, width), 1)


def predict_in_host_program(directory, encoded_images):
    model = onnx.parser.parse_model(COLOR_MODEL)
    model.metadata_props.add(key="leafproof", value=json.dumps(COLOR_MODEL_CARD))
    onnx.save(model, model_path := directory / "model.onnx")
    paths = [directory / f"image-{index}" for index in range(len(encoded_images))]
    for path, data in zip(paths, encoded_images, strict=True):
        path.write_bytes(data)
    result = run_command(REPOSITORY, sys.executable, "-c", HOST_PROGRAM, model_path, *paths)
    return result.stdout.splitlines()


@pytest.mark.parametrize(
    ("mode", "image_format", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("RGB", "PNG", {}),
        ("P", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("RGB", "WEBP", {}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("CMYK", "TIFF", {}),
        ("RGB", "BMP", {}),
        ("RGB", "HEIF", {"quality": 90}),
        ("RGB", "AVIF", {"quality": 90}),
        ("P", "GIF", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [make_random_image(0)]}),
    ],
)
def test_decode_preserves_colors_in_every_format(mode, image_format, options):
    image = QUADRANT_IMAGE.quantize(4) if mode == "P" else QUADRANT_IMAGE.convert(mode)
    data = encode_any_format(image, image_format, **options)
    assert np.abs(decode_quadrant_colors(data) - COLORS).max() <= 6


@pytest.mark.parametrize(
    ("value", "image_format"),
    [
        (np.uint8(128), "JPEG"),
        (np.uint16(32896), "PNG"),
        (np.uint16(32896), "TIFF"),
        (np.float32(0.502), "TIFF"),
    ],
)
def test_decode_scales_grayscale_to_8_bits(value, image_format):
    data = encode_image(np.full((40, 40), value), image_format)
    assert np.all(decode_image(data, 32).pixels == 128)


def test_decode_scales_16_bit_color_to_8_bits():
    scanline = b"\0" + struct.pack(">3H", 200 * 257, 40 * 257, 128 * 257) * 8
    assert np.all(decode_image(build_png(8, 8, 16, 2, scanline * 8), 32).pixels == (200, 40, 128))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_decode_as_white(mode):
    transparent_black = Image.new(mode, (40, 40), 0)
    data = encode_image(transparent_black, "PNG", **({"transparency": 0} if mode == "P" else {}))
    assert np.all(decode_image(data, 32).pixels == 255)


def test_icc_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    data = encode_image(QUADRANT_IMAGE, "PNG", icc_profile=bgr)
    assert np.abs(decode_quadrant_colors(data) - COLORS[..., ::-1]).max() <= 2


def test_corrupt_icc_profile_is_ignored():
    data = encode_image(QUADRANT_IMAGE, "PNG", icc_profile=b"corrupt")
    assert np.array_equal(decode_quadrant_colors(data), COLORS)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize(
    ("orientation", "transposition"),
    [
        (2, "FLIP_LEFT_RIGHT"),
        (3, "ROTATE_180"),
        (5, "TRANSPOSE"),
        (6, "ROTATE_90"),
        (8, "ROTATE_270"),
    ],
)
def test_exif_orientation_is_applied(image_format, orientation, transposition):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored_image = QUADRANT_IMAGE.transpose(Image.Transpose[transposition])
    data = encode_any_format(stored_image, image_format, exif=exif.tobytes())
    assert np.abs(decode_quadrant_colors(data) - COLORS).max() <= 8


def test_extreme_aspect_ratio_is_resized_without_cropping():
    strip = np.zeros((40, 2000, 3), np.uint8)
    strip[:, :150, 0] = strip[:, -150:, 2] = 255
    pixels = decode_image(encode_image(strip), 32).pixels
    assert pixels[:, 0, 0].min() > 200
    assert pixels[:, -1, 2].min() > 200


def test_capture_time_is_read_from_exif():
    def decode_capture_time(timestamp):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = timestamp
        return decode_image(encode_image(QUADRANT_IMAGE, exif=exif), 32).capture_time

    start_time = decode_capture_time("2024:05:01 10:00:00")
    assert decode_capture_time("2024:05:01 10:01:03") - start_time == 63
    assert decode_capture_time("0000:00:00 00:00:00") is None


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF"])
def test_truncated_file_is_unreadable(image_format):
    data = encode_any_format(make_random_image(0, 256), image_format)
    with pytest.raises(UnreadablePhoto):
        decode_image(data[: len(data) // 2], 32)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"<html>", "not an image", id="html"),
        pytest.param(b"\xff\xd8\xff", "not an image", id="jpeg-signature-only"),
        pytest.param(build_png(10**5, 10**5, 8, 2, b""), "300 megapixels", id="oversized-png"),
        pytest.param(
            build_jpeg_with_declared_size(20_000, 20_000), "300 megapixels", id="oversized-jpeg"
        ),
    ],
)
def test_unreadable_error_states_reason(data, reason):
    with pytest.raises(UnreadablePhoto, match=reason):
        decode_image(data, 32)


@pytest.fixture(scope="module")
def jpeg_200_megapixels():
    return encode_image(Image.new("L", SIZE_200_MEGAPIXELS, 90))


def test_200_megapixel_image_is_within_limit(jpeg_200_megapixels):
    assert np.all(decode_image(jpeg_200_megapixels, 256).pixels == 90)


@pytest.mark.parametrize("image_format", ["JPEG", "MPO", "HEIF", "PNG", "BMP"])
def test_pillow_limit_does_not_affect_decoding(monkeypatch, image_format):
    data = encode_any_format(QUADRANT_IMAGE, image_format)
    expected = decode_image(data, 32).pixels
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(decode_image(data, 32).pixels, expected)


def test_jpeg_size_is_not_read_from_embedded_thumbnail(monkeypatch):
    thumbnail = encode_image(make_random_image(0, 8))
    data = encode_image(QUADRANT_IMAGE, exif=Image.Exif().tobytes() + thumbnail)
    assert thumbnail in data
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode_image(data, 64).original_size == QUADRANT_IMAGE.size


@pytest.mark.parametrize("image_format", ["TIFF", "WEBP", "AVIF"])
def test_error_names_pillow_limit_where_plugin_enforces_it(monkeypatch, image_format):
    data = encode_image(QUADRANT_IMAGE, image_format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(UnreadablePhoto, match=r"PIL\.Image\.MAX_IMAGE_PIXELS"):
        decode_image(data, 32)


def test_predictor_changes_no_process_wide_state(tmp_path, jpeg_200_megapixels):
    large_tiff = encode_image(Image.new("1", SIZE_200_MEGAPIXELS), "TIFF", compression="group4")
    heif = encode_any_format(Image.new("RGB", (64, 64), "blue"), "HEIF")
    assert predict_in_host_program(tmp_path, [jpeg_200_megapixels, heif, large_tiff]) == [
        "red",  # Gray is a tie, which the first class wins.
        "blue",
        "over this program's pixel limit for Pillow (PIL.Image.MAX_IMAGE_PIXELS)",
    ]


@pytest.mark.slow
def test_predictor_reads_200_megapixel_heif_in_host_program(tmp_path):
    image = Image.new("RGB", SIZE_200_MEGAPIXELS, "green")
    data = encode_any_format(image, "HEIF", tile_size=512, enc_params={"preset": "ultrafast"})
    assert predict_in_host_program(tmp_path, [data]) == ["green"]
