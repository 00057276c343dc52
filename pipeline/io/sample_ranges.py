"""Determines the white level: the sample value that is white in an image of more than 8 bits.

The level never adapts to an image's brightest sample, which would scale a dark and a bright image
of one camera differently. An image whose level is ambiguous is rejected.
"""

import numpy as np

from .image_errors import UnreadablePhoto

type RangeTable = tuple[tuple[float, float, int], ...]

UINT16_MAX = 2**16 - 1
INTEGER_MAXIMA = (UINT16_MAX, 2**31 - 1, 2**32 - 1)
MIN_PEAK_FRACTION = 1 / 16  # Of a declared level in INTEGER_MAXIMA. Below it, an image is black.
SENSOR_BIT_DEPTHS = (8, 10, 12, 14)
FIX_HINT = "export it with 8 bits, or rescale it to the full 16-bit range"
# Rows of (lower, upper, white level), for an untagged image with lower < peak <= upper. The gaps
# hold the peaks of other conventions, such as percentages and 10- to 14-bit data.
FLOAT_RANGES: RangeTable = ((-np.inf, 2, 1), (100, 280, 255), (2**14, 1.1 * UINT16_MAX, UINT16_MAX))
INTEGER_RANGES: dict[str, RangeTable] = {
    "uint16": ((2**14 - 1, UINT16_MAX, UINT16_MAX),),
    "int16": ((2**14 - 1, 2**15 - 1, 2**15 - 1),),
    "int32": ((63, 255, 255), (2**14 - 1, UINT16_MAX, UINT16_MAX), (2**29, 2**31, 2**31 - 1)),
    "uint32": ((63, 255, 255), (2**14 - 1, UINT16_MAX, UINT16_MAX), (2**30, 2**32, 2**32 - 1)),
}
# Resampling and specular highlights put a few float samples outside their nominal range.
PERCENTILES = (0.5, 99.5)
MAX_NEGATIVE_FRACTION = 0.1  # Of the white level.


def infer_white_level(samples: np.ndarray, level: float | None) -> float:
    """Return the white level of `samples`. `level` is the one that the file declares, if any."""
    is_float = samples.dtype.kind == "f"
    if is_float:
        finite_samples = samples[np.isfinite(samples)]
        if not finite_samples.size:
            raise UnreadablePhoto("every floating-point sample is NaN or infinite")
        low, peak = map(float, np.percentile(finite_samples, PERCENTILES))
    else:
        low, peak = int(samples.min()), int(samples.max())
    # Some writers state the data type's maximum by default, whatever the range of the data.
    if not level or (level in INTEGER_MAXIMA and peak < MIN_PEAK_FRACTION * level):
        level = _infer_float_level(peak) if is_float else _infer_integer_level(samples, int(peak))
    if low < -MAX_NEGATIVE_FRACTION * level:
        raise UnreadablePhoto(f"negative samples, so the black level is unknown; {FIX_HINT}")
    return level


def validate_max_sample_tag(tag_value: float, samples: np.ndarray) -> float | None:
    """Return the (S)MaxSampleValue `tag_value` if it is a range, not just the image's maximum."""
    if not 0 < tag_value <= max(INTEGER_MAXIMA):
        return None
    is_all_ones = tag_value % 1 == 0 and (int(tag_value) + 1).bit_count() == 1
    peak = samples.max(where=np.isfinite(samples), initial=0)
    if samples.dtype.kind == "f":
        is_conventional = is_all_ones or np.log10(tag_value) % 1 == 0
        is_range = peak <= 1.1 * tag_value if is_conventional else peak < 0.999 * tag_value
    else:
        is_range = is_all_ones and max(int(peak), 255) <= tag_value
    return tag_value if is_range else None


def interpret_significant_bits(bit_count: int, samples: np.ndarray) -> int | None:
    """Return the white level of a 16-bit PNG whose sBIT chunk states `bit_count`.

    The standard requires samples scaled to 16 bits, but some cameras store them unscaled.
    """
    if not 8 <= bit_count <= 16:
        return None
    if bit_count == 16 or samples.max() >= 2**bit_count:
        return UINT16_MAX
    # In scaled samples below 2**bit_count, the padding bits would be 0, or 1 from rounding.
    is_unscaled = (samples % 2 ** (16 - bit_count)).max() > 1
    return 2**bit_count - 1 if is_unscaled else None


def _infer_float_level(peak: float) -> float:
    for lower, upper, level in FLOAT_RANGES:
        if lower < peak <= upper:
            return level
    raise UnreadablePhoto(
        f"floating-point samples of unknown range (not clearly 0 to 1, 255 or 65535); {FIX_HINT}"
    )


def _infer_integer_level(samples: np.ndarray, peak: int) -> int:
    for lower, upper, level in INTEGER_RANGES[samples.dtype.name]:
        if lower < peak <= upper:
            return level
    if peak <= UINT16_MAX and not (samples % 257).any():  # Converted from 8 to 16 bits.
        return min(UINT16_MAX, int(np.iinfo(samples.dtype).max))
    bit_depth = next((bits for bits in SENSOR_BIT_DEPTHS if peak < 2**bits), peak.bit_length())
    raise UnreadablePhoto(
        f"{bit_depth}-bit values in {8 * samples.itemsize}-bit samples, with no tag that states "
        f"their range; {FIX_HINT}"
    )
