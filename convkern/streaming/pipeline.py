"""Sets up the lanes, deals the pieces to them, and clears up."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from typing import NamedTuple

from convkern.streaming.devices import Processor
from convkern.streaming.job import Job
from convkern.streaming.lane import Lane, SliceTooLargeError, Station
from convkern.streaming.staging import Stager, thread_count

LANES = 4
"""A device's lanes: one for each stage, and one so that no stage waits for its next piece."""


class Division(NamedTuple):
    lanes: int
    """The number of lanes on each device."""
    share: int
    """The bytes of each lane."""
    length: int
    """The number of slices in a piece."""


def run(job: Job, devices: Sequence[Processor], limit: int | None) -> None:
    """Does the whole job. It changes the calling thread's device, so it needs its own thread."""
    entries = Counter(devices)
    with ExitStack() as stack:
        stations, rooms = [], [limit] if limit else []
        for device, count in entries.items():
            device.use()
            rooms.append(device.prepare())
            stager = stack.enter_context(closing(Stager(device, thread_count(len(entries)))))
            stations.append([Station(device, stager, device.queue()) for _ in range(count)])
        # In place, a piece's results wait whole on the host, so pieces stay small.
        large = limit is not None and not job.in_place
        division = _run_first(job, stations, min(rooms), large)
        _run_others(job, stations, division)
    if job.failure is not None:
        raise job.failure


def _run_first(job: Job, stations: list[list[Station]], room: int, large: bool) -> Division:
    """The first piece runs alone, and finds what fits. Large slices get fewer and larger lanes."""
    lanes, entries = max(LANES, *map(len, stations)), sum(map(len, stations))
    while lanes > 1 and room // lanes < job.cut.slice_bytes:
        lanes //= 2
    while True:
        share = room // lanes
        lane = Lane(job, stations[0][0], share, job.cut.piece_length(share, entries, large))
        try:
            return Division(lanes, share, lane.run_first())
        except SliceTooLargeError:
            if lanes == 1:
                raise
        lanes //= 2


def _run_others(job: Job, stations: list[list[Station]], division: Division) -> None:
    lanes, share, length = division
    if length == job.cut.length:
        return
    seats = [each[lane % len(each)] for lane in range(lanes) for each in stations]
    seats.append(seats.pop(0))  # It has had the first piece.
    slices = range(job.cut.length)
    starts = slices[length::length]
    with ThreadPoolExecutor(len(seats), "convkern-lane") as threads:
        try:
            for turn, station in enumerate(seats[: len(starts)]):
                pieces = (slices[start : start + length] for start in starts[turn :: len(seats)])
                threads.submit(copy_context().run, Lane(job, station, share, length).run, pieces)
        except BaseException as error:  # The others would wait for the missing lane's sums.
            job.stop(error)
