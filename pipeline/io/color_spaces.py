"""Conversion to sRGB, from an ICC profile or from the code points of ITU-T H.273 (nclx, cICP)."""

from collections.abc import Callable
from functools import cache, lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

from .image_errors import UnreadablePhoto
from .image_tags import find_avif_nclx, find_png_chunk

NCLX_KEY = "nclx_profile"  # In `Image.info`, where pillow_heif stores it.
# Unspecified, BT.709, BT.601 and the like, which differ little from sRGB and are displayed as it.
SRGB_PRIMARIES_CODES = (0, 1, 2, 3, 5, 6, 7, 22)
SRGB_TRANSFER_CODES = (0, 1, 2, 3, 4, 6, 7, 11, 12, 13, 14, 15)

# The xy chromaticities of red, green and blue. All have the white point D65.
BT709_CODE, BT2020_CODE, DISPLAY_P3_CODE = 1, 9, 12
CHROMATICITIES = {
    BT709_CODE: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    BT2020_CODE: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    DISPLAY_P3_CODE: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
D65 = (0.3127, 0.3290)
HDR_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408. It becomes sRGB white.


def load_color_tag(image: Image.Image, data: bytes) -> None:
    """Add the code points of an AVIF or PNG file, whose content is `data`, to `image.info`."""
    codes: tuple[int, ...] | None = None
    if image.format == "AVIF":
        codes = find_avif_nclx(data)
    elif image.format == "PNG":
        codes = tuple(find_png_chunk(data, b"cICP")[:2])
    if codes and len(codes) == 2:
        image.info[NCLX_KEY] = {"color_primaries": codes[0], "transfer_characteristics": codes[1]}


def convert_to_srgb(
    image: Image.Image, icc_profile: bytes | None, nclx: dict[str, int] | None
) -> Image.Image:
    """Display P3 (phones), HDR and CMYK (print) have wrong colors if they are read as sRGB."""
    if icc_profile and (transform := _build_icc_transform(icc_profile, image.mode)):
        return transform.apply(image)
    image = image.convert("RGB")
    if nclx:
        return _apply_nclx(image, nclx["color_primaries"], nclx["transfer_characteristics"])
    return image


@lru_cache(maxsize=16)
def _build_icc_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            BytesIO(icc_profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None  # Image viewers also ignore a profile that is corrupt or does not match `mode`.


def _decode_srgb(signal: np.ndarray) -> np.ndarray:
    return np.asarray(
        np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    )


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    return np.asarray(
        np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
    )


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """The PQ EOTF of ITU-R BT.2100."""
    power = signal ** (1 / 78.84375)
    ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
    return np.asarray(10_000 / HDR_REFERENCE_WHITE_NITS * ratio ** (1 / 0.1593017578125))


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """The HLG EOTF of ITU-R BT.2100, for a display of 1,000 nits (system gamma 1.2)."""
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
    luminance = scene @ np.array([[0.2627], [0.6780], [0.0593]])
    return np.asarray(1000 / HDR_REFERENCE_WHITE_NITS * luminance**0.2 * scene)


# By transfer characteristics: the function from the signal to linear light, where white is 1.
TRANSFER_DECODERS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    **dict.fromkeys(SRGB_TRANSFER_CODES, _decode_srgb),
    5: lambda signal: signal**2.8,
    8: lambda signal: signal,
    16: _decode_pq,
    18: _decode_hlg,
}


def _apply_nclx(image: Image.Image, primaries: int, transfer: int) -> Image.Image:
    if primaries in SRGB_PRIMARIES_CODES:
        if transfer in SRGB_TRANSFER_CODES:
            return image
        primaries = BT709_CODE
    if primaries not in CHROMATICITIES or transfer not in TRANSFER_DECODERS:
        raise UnreadablePhoto(
            f"unsupported color space (nclx primaries {primaries}, transfer {transfer}); "
            "export it as sRGB"
        )
    matrix = np.linalg.solve(_compute_xyz_matrix(BT709_CODE), _compute_xyz_matrix(primaries))
    linear = TRANSFER_DECODERS[transfer](np.asarray(image) / 255) @ matrix.T
    return Image.fromarray((255 * _encode_srgb(linear.clip(0, 1))).round().astype(np.uint8))


@cache
def _compute_xyz_matrix(primaries: int) -> np.ndarray:
    """Return the matrix from linear RGB to CIE XYZ."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*CHROMATICITIES[primaries], D65)]).T
    return np.asarray(xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3]))
