"""Arrays to and from the GPU. They move as bytes, which takes no kernel of CuPy's in any type."""

from contextlib import contextmanager

import numpy as np

try:
    import cupy
except ImportError:  # The tests are collected where there is no GPU, too.
    cupy = None

POISON = 0xFF
"""A byte that reads as NaN in every type."""
BAND_BYTES = 1024


def upload(array):
    """A C-contiguous copy on the device."""
    return cupy.asarray(array.ravel().view(np.uint8)).view(array.dtype).reshape(array.shape)


def uploaded(arguments):
    """Keyword arguments, with each NumPy array copied to the device."""
    return {name: upload(a) if isinstance(a, np.ndarray) else a for name, a in arguments.items()}


def download(array):
    """A copy on the host of an array with no gaps, in any memory order."""
    return np.ndarray(array.shape, array.dtype, bytes_of(array).get(), strides=array.strides)


def bytes_of(array):
    """The memory of a device array with no gaps."""
    return cupy.ndarray((array.nbytes,), np.uint8, array.data)


def copy(source, destination):
    """Queues a copy between device arrays with no gaps, on the current stream."""
    stream = cupy.cuda.get_current_stream()
    destination.data.copy_from_device_async(source.data, source.nbytes, stream)


def poison(array):
    """Queues NaNs for a device array with no gaps, on the current stream."""
    array.data.memset_async(POISON, array.nbytes, cupy.cuda.get_current_stream())


def synchronize():
    cupy.cuda.runtime.deviceSynchronize()


@contextmanager
def guarded_allocations(note=""):
    """New results and workspace start as NaN, between guard bands that are checked at the end.

    CuPy's pool would hand out memory that holds the last call's right answer. This yields a list
    of the sizes that were asked for.
    """
    allocate, blocks, sizes = cupy.cuda.get_allocator(), [], []

    def allocate_guarded(size):
        total = size + 2 * BAND_BYTES
        blocks.append(cupy.ndarray((total,), np.uint8, allocate(total)))
        sizes.append(size)
        poison(blocks[-1])
        return blocks[-1].data + BAND_BYTES

    with cupy.cuda.using_allocator(allocate_guarded):
        yield sizes
    for block, size in zip(blocks, sizes, strict=True):
        for band in (block[:BAND_BYTES], block[-BAND_BYTES:]):
            assert (band.get() == POISON).all(), f"written outside a block of {size} bytes: {note}"
    blocks.clear()
