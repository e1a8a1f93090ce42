"""`map_chunks` over 8 GiB of images with a limit of 1 GiB, through layers that keep their shape.

The whole time is that of a warm call, with its set-up and clean-up. Each stage alone has the
machine to itself, and pays for no set-up:

- upload: from the ordinary host array to the GPU, by the library's own threads and pinned buffers;
- compute: the function, on a piece that is on the GPU already, as often as there are pieces;
- download: the same way back, into an `out` that exists or into new memory, as the row has it.

As two of these are the library's own code, each row also has the bare transfer: the slower
direction's time for as many bytes of pinned memory, which the host never touches. It has both
copies at once too, as they compete for the host's cores and memory. The peer is the plain loop of
`cupy.asarray`, the function and `get(out=...)`, in pieces of 128 MiB.

Device memory is the most that the driver has given out beyond what it had before the call. Host
memory is the peak resident size of a whole process that streams an array in place, less the array.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.figures import Figure
from bench.rows import Row
from bench.standalone import Standalone

_FLOORS = {
    "over_slowest_stage": ("upload", "compute", "download"),
    "over_both_copies": ("both_copies", "compute"),
    "over_bare_floor": ("bare_transfer", "compute"),
}


def _timed(layers: int, new_result: bool, name: str) -> Row:
    from bench import streaming_work

    measured = streaming_work.times(layers, new_result)
    seconds, plain = measured.pop("whole_seconds"), measured.pop("plain_seconds")
    for ratio, stages in _FLOORS.items():
        measured[ratio] = seconds / max(measured[f"{stage}_seconds"] for stage in stages)
    return Row(name, seconds=seconds, peer_seconds=plain, others=measured)


def _host_memory(gib: int, name: str) -> Row:
    command = [sys.executable, "-m", "bench.streaming_work", str(gib)]
    root = Path(__file__).parents[1]
    return Row(name, others=json.loads(subprocess.check_output(command, cwd=root)))


_TIMED: dict[str, Callable[[str], Row]] = {
    "3 layers": partial(_timed, 3, False),
    "3 layers, new result": partial(_timed, 3, True),
    "64 layers": partial(_timed, 64, False),
}
_SIZED: dict[str, Callable[[str], Row]] = {
    f"{gib} GiB in place": partial(_host_memory, gib) for gib in (3, 30)
}

EXPERIMENTS = [
    Standalone(
        "streaming",
        _TIMED,
        [
            *(
                Figure(f"{n}: over the slowest stage", max, "over_slowest_stage", [n])
                for n in _TIMED
            ),
            Figure("over both copies or compute, highest", max, "over_both_copies", [*_TIMED]),
            Figure("over bare transfer or compute, highest", max, "over_bare_floor", [*_TIMED]),
            Figure("against the plain loop, lowest", min, "ratio", [*_TIMED]),
            Figure("GiB of device memory, highest", max, "device_gib", [*_TIMED]),
        ],
    ),
    Standalone(
        "streaming-host-memory",
        _SIZED,
        [Figure(f"{name}: GiB beyond the array", max, "host_gib", [name]) for name in _SIZED],
    ),
]
