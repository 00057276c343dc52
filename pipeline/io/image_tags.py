"""Reads the PNG chunks and AVIF properties that Pillow does not expose."""

import struct
from collections.abc import Iterator

PNG_SIGNATURE_BYTES = 8
BOX_HEADER = struct.Struct(">I4s")  # Length and type, for both PNG chunks and ISOBMFF boxes.
FULL_BOX_BYTES = 4  # The version and flags that precede the content of some boxes.


def find_png_chunk(data: bytes, chunk_type: bytes) -> bytes:
    """Return the content of a chunk that precedes the pixel data, or b"" if there is none."""
    offset = PNG_SIGNATURE_BYTES
    while (start := offset + BOX_HEADER.size) <= len(data):
        length, current_type = BOX_HEADER.unpack_from(data, offset)
        if current_type == b"IDAT":
            break
        if current_type == chunk_type:
            return data[start : start + length]
        offset = start + length + 4  # A CRC follows the content.
    return b""


def find_avif_nclx(data: bytes) -> tuple[int, int] | None:
    """Return the primary item's color primaries and transfer characteristics.

    Other items, such as an HDR gain map, have `colr` properties of their own.
    """
    meta = _find_box(memoryview(data), b"meta")[FULL_BOX_BYTES:]
    primary_item_id = int.from_bytes(_find_box(meta, b"pitm")[FULL_BOX_BYTES:])
    item_properties = _find_box(meta, b"iprp")
    indices = _read_property_indices(_find_box(item_properties, b"ipma"), primary_item_id)
    for index, (box_type, content) in enumerate(
        _iter_boxes(_find_box(item_properties, b"ipco")), 1
    ):
        if index in indices and box_type == b"colr" and bytes(content[:4]) == b"nclx":
            return int.from_bytes(content[4:6]), int.from_bytes(content[6:8])
    return None


def _iter_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= BOX_HEADER.size:
        length, box_type = BOX_HEADER.unpack_from(data)
        start = BOX_HEADER.size
        if length == 1:  # A 64-bit length follows.
            length, start = int.from_bytes(data[start : start + 8]), start + 8
        end = max(length or len(data), start)
        yield box_type, data[start:end]
        data = data[end:]


def _find_box(data: memoryview, box_type: bytes) -> memoryview:
    return next((content for name, content in _iter_boxes(data) if name == box_type), data[:0])


def _read_property_indices(ipma: memoryview, item_id: int) -> list[int]:
    """Return the 1-based indices of the properties that the box `ipma` assigns to `item_id`."""
    if not ipma:
        return []
    id_bytes, index_bytes = (4 if ipma[0] else 2), (2 if ipma[3] & 1 else 1)
    index_mask = 2 ** (8 * index_bytes - 1) - 1  # The highest bit is the flag `essential`.
    entries = ipma[FULL_BOX_BYTES + 4 :]  # The entry count comes first.
    while len(entries) > id_bytes:
        end = id_bytes + 1 + entries[id_bytes] * index_bytes
        if int.from_bytes(entries[:id_bytes]) == item_id:
            return [
                int.from_bytes(entries[offset : offset + index_bytes]) & index_mask
                for offset in range(id_bytes + 1, end, index_bytes)
            ]
        entries = entries[end:]
    return []
