"""Compiles kernels that will be wanted soon, while the caller goes on."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future, wait

from convkern.jit import cache

_cores = threading.Semaphore(cache.usable_cpus())
_pending: dict[tuple[str, str], Future[None]] = {}
_lock = threading.Lock()


def compile_soon(sources: Iterable[str], architecture: str) -> list[Future[None]]:
    """Starts on the sources that the cache lacks, one on each core, and returns their futures.

    A call that needs one of them meanwhile compiles it at once, and does not wait for its turn.
    """
    jobs = [(source, architecture) for source in sources]
    missing = [job for job in jobs if job in _pending or not cache.holds(*job)]
    with _lock:
        for job in missing:
            if job not in _pending:
                _pending[job] = Future()
                threading.Thread(target=_compile, args=job, name="convkern-compile").start()
        return [_pending[job] for job in missing]


def finish() -> None:
    """Waits for all that has been started."""
    wait([*_pending.values()])


def _compile(source: str, architecture: str) -> None:
    """Each job has a thread, as a pool would work through its whole queue as the program ends."""
    failure = None
    with _cores:
        try:
            if threading.main_thread().is_alive():
                cache.compile_once(source, architecture)
        except Exception as error:
            failure = error
    with _lock:
        future = _pending.pop((source, architecture))
        was_last = not _pending
    if was_last:
        cache.trim()
    future.set_exception(failure) if failure else future.set_result(None)
