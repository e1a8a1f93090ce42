"""Compiles kernels that will be wanted soon, on all cores, while the caller goes on."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from enum import IntEnum

from convkern.jit import cache
from convkern.jit.workers import Worker

MOST_WORKERS = 32
IDLE_SECONDS, POLL_SECONDS = 5.0, 0.1
"""How long a worker waits for more, and how soon it then notices that the program has ended."""

Job = tuple[str, str]
"""A source and an architecture."""


class Urgency(IntEnum):
    """Why a kernel is wanted. The highest goes first."""

    LATER = 0
    GUESSED = 1
    NOW = 2


_pending: dict[Job, Future[None]] = {}
_queued: dict[Job, set[Urgency]] = {}
_threads: set[threading.Thread] = set()
_changed = threading.Condition()


def compile_soon(
    sources: Iterable[str], architecture: str, urgency: Urgency = Urgency.LATER
) -> list[Future[None]]:
    """Starts on the sources that the cache lacks, and returns their futures.

    A call that needs one of them meanwhile compiles it at once, and does not wait for its turn.
    """
    jobs = [(source, architecture) for source in sources]
    missing = [job for job in jobs if job in _pending or not cache.holds(*job)]
    with _changed:
        for job in missing:
            if job not in _pending:
                _pending[job], _queued[job] = Future(), set()
                _changed.notify()
            if job in _queued:
                _queued[job].add(urgency)
        futures = [_pending[job] for job in missing]
        with suppress(RuntimeError):  # The system may have no more threads to give.
            while len(_threads) < min(len(_pending), cache.usable_cpus(), MOST_WORKERS):
                thread = threading.Thread(target=_work, name="convkern-compile", daemon=False)
                thread.start()
                _threads.add(thread)
        if not _threads:
            _give_up()
        return futures


def drop_guesses() -> None:
    """Takes back the kernels that have not started, and that only a guess has asked for."""
    with _changed:
        for job, reasons in [*_queued.items()]:
            reasons.discard(Urgency.GUESSED)
            if not reasons:
                _drop(job)


def _work() -> None:
    """An executor's threads would go through their whole queue as the program ends."""
    with closing(Worker()) as worker:
        while job := _next_job():
            future = _pending[job]
            try:
                cache.compile_once(*job, worker.compile_program)
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(None)
            with _changed:
                del _pending[job]
                was_last = not _pending
            if was_last:
                cache.trim()


def _next_job() -> Job | None:
    deadline = time.monotonic() + IDLE_SECONDS
    with _changed:
        while threading.main_thread().is_alive():
            if _queued:
                del _queued[job := max(_queued, key=_rank)]
                return job
            if time.monotonic() > deadline:
                break
            _changed.wait(POLL_SECONDS)
        _give_up()
        _threads.remove(threading.current_thread())
        return None


def _rank(job: Job) -> tuple[Urgency, int]:
    """Guesses go in turn. Else the longest source leads, so that short ones fill the cores last."""
    urgency = max(_queued[job])
    return urgency, 0 if urgency is Urgency.GUESSED else len(job[0])


def _give_up() -> None:
    for job in [*_queued]:
        _drop(job)


def _drop(job: Job) -> None:
    """Whoever still wants the kernel compiles it."""
    del _queued[job]
    _pending.pop(job).set_result(None)
