"""Tensor maps as the emulated TMA reads them. It refuses those that the driver would."""

import struct

from convkern.ir.plan import TENSOR_MAP_BYTES, Im2col

_LAYOUT = struct.Struct("Q5q5q4s5H6h6b")
"""It mirrors `Map` in tma.cpp."""
_NO_SWEEP = Im2col((), (), ())


class MapError(Exception):
    """The driver would not encode a tensor map."""


def encoder(tensor_map):
    """What gives the encoded map for an array at an address."""
    m, itemsize = tensor_map, tensor_map.dtype.itemsize
    for holds, rule in _rules(m):
        if not holds:
            raise MapError(f"{rule}: {m}")
    sweep = m.im2col or _NO_SWEEP
    fields = (
        *_padded(m.shape),
        *_padded((itemsize, *m.strides)),
        b"tmap",
        *_padded(m.box),
        *(*_padded(sweep.lower, 3), *_padded(sweep.upper, 3), *_padded(sweep.strides, 3)),
        *(len(m.shape), itemsize, m.im2col is not None),
    )

    def encoded(address):
        if (address + m.start) % 16:
            raise MapError(f"the address must be a multiple of 16: {m}")
        return _LAYOUT.pack(address + m.start, *fields).ljust(TENSOR_MAP_BYTES, b"\0")

    return encoded


def _rules(m):
    rank = len(m.shape)
    yield m.dtype.itemsize in (2, 4), "elements must have 2 or 4 bytes"
    yield 2 <= rank <= 5 and len(m.strides) == rank - 1, "the rank must be 2 to 5"
    yield _within(m.shape, 1, 2**32), "sizes must be 1 to 2^32"
    yield _within(m.strides, 0, 2**40 - 1), "strides must be 0 or more, and under 2^40"
    yield all(stride % 16 == 0 for stride in m.strides), "strides must be multiples of 16"
    yield len(m.box) == (2 if m.im2col else rank), "the box has the wrong rank"
    yield m.box[0] * m.dtype.itemsize in (32, 64, 128), "lines must have 32, 64 or 128 bytes"
    if m.im2col is None:
        yield _within(m.box, 1, 256), "the box's extents must be 1 to 256"
        return
    lower, upper, strides = m.im2col.lower, m.im2col.upper, m.im2col.strides
    yield 0 < rank - 2 == len(lower) == len(upper) == len(strides), "a sweep is over images"
    yield 1 <= m.box[1] <= 1024, "a box must have 1 to 1024 pixels"
    far = {3: 32768, 4: 128, 5: 16}[rank]
    yield _within((*lower, *upper), -far, far - 1), f"corners must be {-far} to {far - 1}"
    yield _within(strides, 1, 8), "a sweep's strides must be 1 to 8"
    ends = (m.shape[1 + i] + upper[i] - lower[i] for i in range(rank - 2))
    yield min(ends) > 0, "a sweep must not be empty"


def _within(values, least, most):
    return all(least <= value <= most for value in values)


def _padded(values, length=5):
    return (*values, *[0] * length)[:length]
