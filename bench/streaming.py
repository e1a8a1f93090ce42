"""`map_chunks` over 8 GiB of images with a limit of 1 GiB, through layers that keep their shape.

The whole time is that of a warm call, with its set-up and clean-up. Each stage alone has the
machine to itself, and pays for no set-up:

- upload: from the ordinary host array to the GPU, by the library's own threads and pinned buffers;
- compute: the function, on a piece that is on the GPU already, as often as there are pieces;
- download: the same way back, into an `out` that exists or into new memory, as the row has it.

As two of these are the library's own code, each row also has the bare transfer: the slower
direction's time for as many bytes of pinned memory, which the host never touches. The peer is the
plain loop of `cupy.asarray`, the function and `get(out=...)`, in pieces of 128 MiB.

Device memory is the most that the driver has given out beyond what it had before the call. Host
memory is the peak resident size of a whole process that streams an array in place, less the array.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.figures import Figure
from bench.rows import Row
from bench.standalone import Standalone


@dataclass(frozen=True)
class TimedRow(Row):
    upload_seconds: float = 0
    compute_seconds: float = 0
    download_seconds: float = 0
    bare_transfer_seconds: float = 0
    device_gib: float = 0

    @property
    def over_slowest_stage(self) -> float:
        stages = self.upload_seconds, self.compute_seconds, self.download_seconds
        return (self.seconds or 0) / max(stages)

    @property
    def over_bare_floor(self) -> float:
        return (self.seconds or 0) / max(self.bare_transfer_seconds, self.compute_seconds)

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\n    alone: upload {self.upload_seconds:.3f} s, "
            f"compute {self.compute_seconds:.3f} s, download {self.download_seconds:.3f} s, "
            f"bare transfer {self.bare_transfer_seconds:.3f} s; {self.device_gib:.2f} GiB of device"
        )


@dataclass(frozen=True)
class HostRow(Row):
    host_gib: float = 0

    def __str__(self) -> str:
        return f"{super().__str__()}\n    {self.host_gib:.2f} GiB of host memory beyond the array"


def _timed(layers: int, new_result: bool, name: str) -> Row:
    from bench import streaming_work

    return TimedRow(name, **streaming_work.times(layers, new_result))


def _host_memory(gib: int, name: str) -> Row:
    command = [sys.executable, "-m", "bench.streaming_work", str(gib)]
    root = Path(__file__).parents[1]
    return HostRow(name, **json.loads(subprocess.check_output(command, cwd=root)))


_TIMED: dict[str, Callable[[str], Row]] = {
    "3 layers": partial(_timed, 3, False),
    "3 layers, new result": partial(_timed, 3, True),
    "24 layers": partial(_timed, 24, False),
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
