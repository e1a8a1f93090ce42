"""The sections of a cubin, which is an ELF file."""

import struct


def sections(image: bytes) -> dict[str, slice]:
    """Where each section's bytes lie in the image."""
    table, size, count, names = struct.unpack_from("<Q10xHHH", image, 0x28)
    headers = [struct.unpack_from("<I20xQQ", image, table + i * size) for i in range(count)]

    def name_at(offset: int) -> str:
        first = headers[names][1] + offset
        return image[first : image.index(0, first)].decode()

    return {name_at(name): slice(start, start + length) for name, start, length in headers}
