"""Holds a stream up from the host, so that what is queued behind does not depend on timing."""

import ctypes
import threading
import time
from contextlib import contextmanager

from convkern.runtime import driver

PATIENCE_SECONDS = 10
STRAY_SECONDS = 0.02
"""For work that has gone to another stream to run ahead."""


@contextmanager
def held(stream):
    """Nothing on the stream runs before the block ends, and all of it has run afterwards.

    It fails if the block waits for the stream. Loading a kernel may wait, so warm up first.
    """
    released, gave_up = threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def wait(_):
        if not released.wait(PATIENCE_SECONDS):
            gave_up.set()

    driver.call("cuCtxSynchronize")
    launch = driver.bare("cuLaunchHostFunc")
    driver.check("cuLaunchHostFunc", launch(ctypes.c_void_p(stream), wait, None))
    try:
        yield
        time.sleep(STRAY_SECONDS)
    finally:
        released.set()
        driver.call("cuStreamSynchronize", stream)
    assert not gave_up.is_set(), "the host waited for the stream"
