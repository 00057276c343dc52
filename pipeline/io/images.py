"""Image decoding and resizing, shared by training, evaluation and prediction.

`Predictor` runs this module inside other programs, so it must change no process-wide state: not
`Image.MAX_IMAGE_PIXELS`, the warnings filters, or the HEIF registration with Pillow.
"""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile
from pillow_heif import HeifImageFile

from .bit_depth import reduce_to_8_bits, reject_unsupported_tiff
from .color_spaces import NCLX_KEY, convert_to_srgb, load_color_tag
from .image_errors import UnreadablePhoto as UnreadablePhoto

MAX_PIXELS = 300_000_000  # Pillow's default limit would reject a 200-megapixel phone image.
PILLOW_LIMIT_REASON = "over this program's pixel limit for Pillow (PIL.Image.MAX_IMAGE_PIXELS)"

JPEG_SEGMENT_HEADER = re.compile(rb"\xff(?P<marker>[\xc0-\xcf\xda-\xfe])(?P<length>..)", re.DOTALL)
JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # SOF0 to SOF15.
JPEG_DIMENSIONS = struct.Struct(">HH")  # Height and width.


@dataclass(frozen=True)
class DecodedImage:
    pixels: np.ndarray  # (size, size, 3), uint8, sRGB.
    capture_time: float | None  # By the camera's clock, in seconds.
    original_size: tuple[int, int]  # (width, height) before the resize, for the aspect ratio.


def decode_image(data: bytes, size: int) -> DecodedImage:
    """Decode `data`, apply its EXIF orientation, and resize it to `size` × `size` with no crop."""
    if not data:
        raise UnreadablePhoto("the file is empty")
    try:
        with _open_image(data) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadablePhoto(f"over the limit of {MAX_PIXELS // 10**6} megapixels")
            _check_avif_pixel_limit(image)
            image.draft(None, (size, size))  # A large JPEG decodes directly at a reduced scale.
            capture_time = _read_capture_time(image)
            load_color_tag(image, data)
            return DecodedImage(convert_to_pixels(image, size, data), capture_time, image.size)
    except UnreadablePhoto:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        # The TIFF, WebP and GIF plugins check Pillow's limit themselves.
        raise UnreadablePhoto(PILLOW_LIMIT_REASON) from error
    except Exception as error:  # Each decoder raises different exceptions for corrupt data.
        raise UnreadablePhoto("the image is corrupt or truncated") from error


def convert_to_pixels(image: Image.Image, size: int, data: bytes = b"") -> np.ndarray:
    """Return a (size, size, 3) sRGB array. `image` is rotated in place, since a copy is slow.

    `data` is the content of the image's file, which has the tags and bits that Pillow discards.
    """
    ImageOps.exif_transpose(image, in_place=True)
    square = _resize_to_square(_convert_to_opaque(reduce_to_8_bits(image, data)), size)
    info = image.info
    return np.asarray(convert_to_srgb(square, info.get("icc_profile"), info.get(NCLX_KEY)))


def resize_image(pixels: np.ndarray, size: int) -> np.ndarray:
    """Resize decoded `pixels` to `size` × `size`, the input size of a network."""
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.asarray(_resize_to_square(Image.fromarray(pixels), size))


class _LargeJpegImageFile(JpegImageFile):
    """A JPEG reader that leaves the pixel limit to `decode_image`.

    The base class checks `Image.MAX_IMAGE_PIXELS` while it parses the frame header. It therefore
    parses a copy whose header declares 1 × 1 pixels, and then decodes the original stream.
    """

    def _open(self) -> None:
        assert self.fp is not None
        stream, data = self.fp, self.fp.read()
        self.fp = BytesIO(data)
        offset = _find_jpeg_dimensions(data)
        if offset is None or offset + JPEG_DIMENSIONS.size > len(data):
            super()._open()  # Raises the error for a missing or truncated frame header.
            return
        height, width = JPEG_DIMENSIONS.unpack_from(data, offset)
        JPEG_DIMENSIONS.pack_into(self.fp.getbuffer(), offset, 1, 1)
        super()._open()
        self.fp = stream
        if self.size == (1, 1):  # Otherwise Pillow has read and checked another frame header.
            self._size = width, height
            # Older versions of Pillow also store the dimensions in the tile.
            self.tile = [
                tile._replace(extents=(0, 0, width, height)) if tile.extents else tile
                for tile in self.tile
            ]


def _find_jpeg_dimensions(data: bytes) -> int | None:
    """Return the offset of the dimensions in the frame header, skipping embedded thumbnails."""
    offset = 0
    while segment := JPEG_SEGMENT_HEADER.search(data, offset):
        if ord(segment["marker"]) in JPEG_FRAME_MARKERS:
            return segment.end() + 1  # One byte of sample precision comes first.
        offset = segment.start("length") + int.from_bytes(segment["length"])
    return None


# By file signature. They are tried in order, since the brands mif1 and msf1 can be HEIF or AVIF.
IMAGE_READERS: dict[bytes, Callable[[BytesIO], Image.Image]] = {
    rb"\xff\xd8\xff": _LargeJpegImageFile,
    rb"\x89PNG": PngImageFile,
    rb"RIFF....WEBP": WebPImageFile,
    rb"II|MM": TiffImageFile,
    rb"BM": BmpImageFile,
    rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)": HeifImageFile,
    rb"....ftyp(avif|avis|mif1|msf1)": AvifImageFile,
    rb"GIF8": GifImageFile,
}


def _open_image(data: bytes) -> Image.Image:
    """Parse the header. `Image.open` would apply Pillow's limit, and need HEIF to be registered."""
    for signature, open_reader in IMAGE_READERS.items():
        if re.match(signature, data, re.DOTALL):
            # These are the exceptions by which a Pillow plugin rejects a file of another format.
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return open_reader(BytesIO(data))
    reject_unsupported_tiff(data)
    raise UnreadablePhoto("not an image in a known format")


def _check_avif_pixel_limit(image: Image.Image) -> None:
    """The AVIF decoder applies half of Pillow's limit, and reports an excess as corrupt data."""
    limit = Image.MAX_IMAGE_PIXELS
    if image.format == "AVIF" and limit is not None and image.width * image.height > limit // 2:
        try:
            image.load()  # Older versions of Pillow apply no limit here.
        except RuntimeError as error:
            raise UnreadablePhoto(PILLOW_LIMIT_REASON) from error


def _resize_to_square(image: Image.Image, size: int) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3)


def _convert_to_opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _read_capture_time(image: Image.Image) -> float | None:
    exif_value = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
    try:
        capture_time = datetime.strptime(str(exif_value)[:19], "%Y:%m:%d %H:%M:%S")
    except ValueError:
        return None
    return capture_time.replace(tzinfo=UTC).timestamp()
