"""Split-K: the splits worth trying, their cost, and the reduction that follows the mainloop."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from convkern.arch.target import Target
from convkern.ir.dim import Dim, ceil_div, dynamic
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels import cost
from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.epilogue import cost as epilogue_cost
from convkern.kernels.epilogue.output import Output
from convkern.kernels.gemm.scheduler import LARGEST_CLUSTER, TILE_ENDS, Schedule

THREADS, LANES = 128, 8
FEW_THREADS = 1 << 17
"""A reduction of no more is bound by latency, and loses nothing by serving many shapes."""
FEWEST_K_TILES = 4
"""The fewest k-tiles that are worth a split."""
STREAM_K_GAIN = 1.025
"""What it must promise, as short splits share fewer of their loads."""
GPC, CLUSTERED_SHARE = 16, 0.85
"""A cluster stays within one GPC. So many multiprocessors make one, and this share is in them."""
REDUCTION_LAUNCH = 2.2e-6
"""The reduction's seconds on no data."""
PARTIAL_TRAFFIC = 1.49
"""The bytes that it moves, against those of the partials."""
CLUSTER_REDUCTION_CYCLES = 2040.0
CLUSTER_BYTE_CYCLES = 0.0619
CROWDING = 0.12
"""Clusters spread unevenly, which makes a kernel this much slower."""
FEW_BLOCKS = 3
"""With more blocks on each multiprocessor, they even out."""


def useful_splits(schedule: Schedule, target: Target, sweeps: int = 1) -> list[int]:
    """No split, and the few that best share the last wave among the multiprocessors."""
    tiles, k_tiles, wave = int(schedule.tiles), int(schedule.k_tiles), schedule.wave
    if not (remainder := tiles % wave) or tiles > 16 * wave:
        return [1]
    most = min(k_tiles * sweeps // FEWEST_K_TILES, k_tiles, max(4 * wave // remainder, 1))

    def longest_queue(splits: int) -> float:
        queue = ceil_div(remainder * splits, target.multiprocessors)
        return queue * (ceil_div(k_tiles, splits) + 1)

    fills = {n * target.multiprocessors // remainder for n in range(1, 17)} | {most}
    best = sorted((n for n in fills if 1 < n <= most), key=longest_queue)[:4]
    return [1, *sorted(n for n in best if longest_queue(n) < longest_queue(1))]


def streamed(schedule: Schedule, rivals: Iterable[int]) -> Schedule | None:
    """The best schedule under stream-K, if it beats the `rivals`, which are even splits."""
    tiles, wave = int(schedule.tiles) % schedule.wave, schedule.wave
    if not (tiles and wave % tiles) or schedule.turn or schedule.phases > 1:
        return None

    def longest_queue(each: Schedule) -> int:
        rounds = 1 if each.stream_k else ceil_div(tiles * int(each.splits), wave)
        reducing = int(each.splits > 1) * tiles * int(each.splits) // wave
        return rounds * (int(each.k_tiles_per_split) + TILE_ENDS) + reducing

    every = (replace(schedule, split_k=wave // tiles, stream_k=n) for n in range(1, 5))
    useful = (each for each in every if each.k_tiles_per_short_split >= FEWEST_K_TILES)
    best, even = min(useful, key=longest_queue, default=None), map(schedule.split, rivals)
    return (
        best
        if best and STREAM_K_GAIN * longest_queue(best) < min(map(longest_queue, even))
        else None
    )


def split_options(
    schedule: Schedule, target: Target, most: int | None = None
) -> Iterator[tuple[int, bool]]:
    """Each `(split_k, cluster_reduction)` worth trying, up to `most` of them with no cluster."""
    yield from ((n, False) for n in useful_splits(schedule, target)[:most])
    if target.features.clusters and schedule.tiles:  # They pay where most SMs would get no tile.
        resident = schedule.wave // target.multiprocessors
        sizes = range(2, min(int(schedule.k_tiles) // 2, LARGEST_CLUSTER) + 1)
        splits = {
            max((n for n in sizes if n * schedule.tiles <= each * _usable(n, target)), default=1)
            for each in {min(blocks, resident) for blocks in (1, 2, 4)}
        }
        yield from ((n, True) for n in sorted(splits) if n > 1)


def _usable(cluster: int, target: Target) -> int:
    """The multiprocessors that clusters of this size can fill."""
    if cluster <= 2:
        return target.multiprocessors
    return max(int(CLUSTERED_SHARE * target.multiprocessors * (1 - GPC % cluster / GPC)), 1)


def reduction(schedule: Schedule) -> Program:
    """The split-K reduction, if any."""
    if not schedule.needs_reduction:
        return Program(buffers=dict.fromkeys(schedule.arrays, 0))
    if schedule.model:  # One kernel then serves all tile shapes and lengths of K.
        m, n, k_tiles = map(dynamic, (schedule.tile_m, schedule.tile_n, schedule.k_tiles))
        schedule = replace(schedule, tile_m=m, tile_n=n, k_tiles=k_tiles)
    output, workers = Output(schedule.contraction), schedule.reduction_workers
    threads = schedule.reduced_vectors * workers
    launch = Launch(
        "gemm/split_k_reduce.cu",
        dict(schedule=schedule, output=output, lanes=LANES, workers=workers),
        output.arrays | schedule.arrays,
        blocks=ceil_div(threads, THREADS),
        threads=THREADS,
        shared_bytes=THREADS * VECTOR_BYTES,
        scalars=output.scalars,
        wide=needs_64_bits(schedule.contraction),
        is_loose=bool(schedule.model) or threads <= FEW_THREADS,
        pdl=True,
    )
    return Program((launch,), {"partials": schedule.partial_bytes})


def gemm_seconds(
    problem: GemmProblem,
    schedule: Schedule,
    target: Target,
    wave_cycles: Callable[[int, int], float],
    atomics: float,
) -> float:
    """The time of a mainloop and its split-K reduction.

    `wave_cycles(blocks, k_tiles)` is how long a multiprocessor takes over so many blocks at once.
    `atomics` is how long those of the epilogue would take if no tile were split.
    """
    resident = schedule.wave // target.multiprocessors
    usable = _usable(schedule.cluster, target)

    def cycles(work_tiles: Dim, k_tiles: Dim) -> float:
        waves, rest = divmod(ceil_div(int(work_tiles), usable), resident)
        last = wave_cycles(rest, int(k_tiles)) if rest else 0
        return waves * wave_cycles(resident, int(k_tiles)) + last

    busy = cycles(schedule.whole_tiles, schedule.k_tiles)
    long = schedule.split_tiles * (schedule.splits - schedule.stream_k)
    short = cycles(min(schedule.stream_k, 1), schedule.k_tiles_per_short_split)
    busy += max(
        cycles(long, schedule.k_tiles_per_split), int(schedule.short_splits_per_block) * short
    )
    if schedule.cluster_reduction:
        queue = ceil_div(int(schedule.work_tiles), usable)
        busy *= 1 + CROWDING * (queue <= FEW_BLOCKS)
        busy += CLUSTER_REDUCTION_CYCLES + CLUSTER_BYTE_CYCLES * queue * int(schedule.cluster_bytes)
    memory = cost.streaming(cost.moved_bytes(problem), target)
    split = int(schedule.split_tiles) / max(int(schedule.tiles), 1)
    seconds = cost.LAUNCH + cost.overlapped(busy / target.clock_hz, memory, (1 - split) * atomics)
    seconds += split * epilogue_cost.atomics(schedule.contraction, 1 if schedule.cluster > 1 else 8)
    if schedule.needs_reduction:
        partials = PARTIAL_TRAFFIC * int(schedule.partial_bytes)
        seconds += REDUCTION_LAUNCH + cost.streaming(partials, target)
    return seconds
