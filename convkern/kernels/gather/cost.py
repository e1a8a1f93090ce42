"""The cost model of the gather GEMM. The constants are cycles, fitted to timings on an H100."""

from math import prod

from convkern.arch.features import LINE_BYTES, SECTOR_BYTES
from convkern.arch.occupancy import SCHEDULERS
from convkern.ir.problem import GemmProblem
from convkern.kernels import cost
from convkern.kernels.epilogue.cost import Fragments
from convkern.kernels.epilogue.output import output_is_m_major
from convkern.kernels.gather.lanes import Gather
from convkern.kernels.gather.mainloop import Mainloop
from convkern.kernels.gather.panel import Panel
from convkern.kernels.gather.records import Records
from convkern.kernels.gather.warps import CONSUMERS
from convkern.kernels.gemm.scheduler import Schedule
from convkern.kernels.gemm.sm90_mainloop import WGMMA_M
from convkern.kernels.gemm.split_k import gemm_seconds

NARROWEST_MMA = 56
"""An MMA with A in registers takes as long for any smaller N."""
# A consumer's instructions, in a k-tile:
STEP = 36.6
GUARD = 3.98
PROMOTED_COLUMN = 0.892
SPLIT_K = 3.33
# The cost of an instruction to its scheduler, and to a warp that has nothing else to do:
ISSUE = 2.78
CONSUMER_ALONE = 5.78
PRODUCER_ALONE = 2.32
STEP_LATENCY = 30.3
UNIT_LATENCY = 1790.0
# How much longer a k-tile takes with the operands swapped, with windows that share no pixels, and
# under FP16x3 with a tile that is narrow or leaves few stages:
SWAP_AB = 1.04
NO_HALO = 1.05
ODD_WIDTH = 1.04
FOLDED_ROWS = 1.15
"""The same, where a wgrad's producers fold a halo of several rows."""
STRIDED_COLUMNS = 1.25
"""The same, where producers gather a 16-bit B of which no two values are neighbours."""
STRIP = 1.38
"""How much longer a wgrad waits for the short rows of a channels-first strip."""
VECTOR_LINE = 1.9
"""What a line adds if a vector load touches it, as few of those are in the L1 cache."""
STRIDED_LINE = 0.142
"""What it adds if a load takes only some of its elements."""
WAVEFRONT = 1.23
COPIED_BYTE = 0.012
STRIDED_BYTE = 0.132
"""Of a raw stage that takes only a part of each sector."""
TILE = 193.0
TILE_PER_ACCUMULATOR = 37.7
STORED_BYTE = 0.0251
PARTIAL_SECTOR = 1.87
# The cost of storing a vector, by the warps that do it; and what awkward places add:
STORE_WARP_VECTOR = 0.237
CONSUMER_VECTOR = 0.135
MISALIGNED_VECTOR = 0.21
INTERLEAVED_VECTOR = 0.64
SCATTERED_VECTOR = 0.0993
# The share of the stores that delays the next tile:
UNHIDDEN = 0.0736
START = 61.0
FP16X3_START = 72.6
# The pre-pass's bytes, against those of its records; and its cycles for each instruction and load:
RECORD_TRAFFIC = 1.95
RECORD_INSTRUCTION = 1.44
RECORD_WAVEFRONT = 0.552
RECORD_LAUNCH = 1.44e-6
"""Its seconds on no data."""


def seconds(problem: GemmProblem, mainloop: Mainloop, schedule: Schedule) -> float:
    launches = 1 + len(mainloop.copied) + schedule.needs_reduction
    return cost.as_the_caller_sees(device_seconds(problem, mainloop, schedule), launches)


def device_seconds(problem: GemmProblem, mainloop: Mainloop, schedule: Schedule) -> float:
    target, accumulators = mainloop.target, mainloop.blocks * mainloop.tile[1] / 2
    # Some phase skips no k-tile, and some block takes a tile of it.
    live = min(max(mainloop.arrangement.live_share, schedule.wave / int(schedule.work_tiles)), 1)
    if mainloop.live_taps:
        live *= mainloop.live_taps.busiest(schedule)
    k_tile = _k_tile(mainloop) * live * _slowdown(mainloop)
    results, warp = mainloop.arrangement.results, (mainloop.tile[0] // CONSUMERS, mainloop.tile[1])
    epilogue = Fragments(results, output := mainloop.output, warp)
    storing = _storing(mainloop) * max(len(output.subtile.offsets), 1)
    between = (
        TILE + TILE_PER_ACCUMULATOR * accumulators + epilogue.cycles(CONSUMERS) / mainloop.sweeps
    )
    hidden = mainloop.stages.subtiles / mainloop.subtiles_per_tile * bool(mainloop.store_warps)

    def work_tile(_: int, k_tiles: int) -> float:
        sweeping = mainloop.sweeps * (k_tiles * k_tile + between)
        stores = schedule.members * storing
        return cost.overlapped(sweeping + UNHIDDEN * (1 - hidden) * stores, stores)

    ends = START + FP16X3_START * mainloop.is_split
    ends += _producing(mainloop, once=True) + hidden * storing
    may_keep = bool(mainloop.store_warps) and not mainloop.is_split
    atomics = epilogue.atomics(may_keep and schedule.keeps_channels(output.has_channels_on_rows))
    device = gemm_seconds(problem, schedule, target, work_tile, atomics) + ends / target.clock_hz
    device += epilogue.exposed(target)
    return device + sum(_prepass(each, mainloop) for each in mainloop.records.values())


def _k_tile(mainloop: Mainloop) -> float:
    """The slowest of the tensor cores, one warp, the schedulers, shared memory and the loads."""
    (m, n), features, parts = mainloop.tile, mainloop.target.features, 1 + mainloop.is_split
    k_bytes, products = mainloop.depth * mainloop.element.itemsize, 2 * parts - 1
    lanes = features.wgmma_lanes or features.mma_lanes
    mma = products * m * max(n, NARROWEST_MMA) * k_bytes / 2 / lanes
    consuming = STEP + mainloop.is_split * (GUARD + PROMOTED_COLUMN * mainloop.blocks * n)
    consuming += mainloop.is_raw * SPLIT_K * mainloop.depth * (1 if mainloop.is_split else 0.5)

    gathers = [each for role, each in mainloop.gathers.items() if role not in mainloop.staged]
    producing = sum(each.instructions / each.panel.uses for each in gathers)
    copied = sum(mainloop.layouts[r].size / g.panel.uses for r, g in mainloop.gathers.items())
    halo = (a := mainloop.gathers["a"].panel).halo.line_of_pixel
    conflicts = min(halo.offset(1), 8) if halo.legs else 1
    reads_of_b = products * m / 64 if features.wgmma_lanes else parts * 8
    shared = (k_bytes * (parts * m * conflicts + reads_of_b * n) + copied) / LINE_BYTES
    return cost.overlapped(
        mma,
        mma / 2 + STEP_LATENCY + CONSUMER_ALONE * consuming,
        mma / 3 + ISSUE * (2 * consuming + producing / SCHEDULERS),
        WAVEFRONT * shared + sum(map(_loading, gathers)),
        COPIED_BYTE * copied,
        STRIDED_BYTE * mainloop.layouts["a"].size * (mainloop.is_raw and _stride(a) > 1),
        _producing(mainloop),
    )


def _slowdown(mainloop: Mainloop) -> float:
    form, width = mainloop.arrangement.form, mainloop.tile[1]
    rereads = mainloop.contraction.slides and not form.halo
    is_odd = mainloop.is_split and not 64 < width <= 128
    folds = mainloop.contraction.is_wgrad and bool(form.fold) and "a" not in mainloop.staged
    factors: tuple[float, ...] = SWAP_AB**form.swap_ab, NO_HALO**rereads, ODD_WIDTH**is_odd
    columns = mainloop.gathers["b"].panel
    if not (mainloop.is_split or "b" in mainloop.staged) and _stride(columns) > 1:
        factors += (STRIDED_COLUMNS,)
    return float(prod(factors) * FOLDED_ROWS ** (folds and form.halo > 1))


def _loading(gather: Gather) -> float:
    """The L1 cache's time over a k-tile's loads."""
    is_vector = gather.panel.vector > 1 and not gather.panel.is_raw
    line = WAVEFRONT + VECTOR_LINE * is_vector + STRIDED_LINE * (_stride(gather.panel) > 1)
    return line * gather.wavefronts / gather.panel.uses


def _producing(mainloop: Mainloop, once: bool = False) -> float:
    """A gathering warp's share of a k-tile, or else of the first stages."""
    cycles = 0.0
    for role, each in mainloop.gathers.items():
        if role not in mainloop.staged:
            waiting = 0 if each.panel.is_raw else each.units * UNIT_LATENCY
            cycles += (waiting + PRODUCER_ALONE * each.instructions) / (
                1 if once else each.panel.uses
            )
    return cycles / mainloop.gatherers * STRIP ** _reads_short_rows(mainloop)


def _reads_short_rows(mainloop: Mainloop) -> bool:
    c = mainloop.contraction
    is_in_strips = c.is_wgrad and mainloop.arrangement.form.strip > 0
    return is_in_strips and c.a.dtype.is_half and int(c.b.offset[c.k_axes[-1]]) == 1


def _storing(mainloop: Mainloop) -> float:
    """A tile's stores. Short runs end in parts of sectors, which the L2 cache must merge."""
    output = mainloop.output
    legs, itemsize = output.column.legs, output.dtype.itemsize
    elements = mainloop.tile[0] * mainloop.tile[1]
    run = int(legs[0].size) * itemsize if legs and int(legs[0].move[0]) == 1 else itemsize
    if output.is_interleaved:
        run *= int(output.row.legs[0].size)
    piece = WGMMA_M * itemsize if output_is_m_major(mainloop.contraction) else LINE_BYTES
    partial = PARTIAL_SECTOR * SECTOR_BYTES / min(run, piece) if run % SECTOR_BYTES else 0
    store = STORE_WARP_VECTOR if mainloop.store_warps else CONSUMER_VECTOR
    if output.is_interleaved:
        store += INTERLEAVED_VECTOR
    elif run == itemsize:
        store += SCATTERED_VECTOR
    elif output.longest_vector == 1 and run > piece:
        store += MISALIGNED_VECTOR
    return elements * (STORED_BYTE * itemsize * (1 + partial) + store / output.longest_vector)


def _prepass(records: Records, mainloop: Mainloop) -> float:
    target, gather, count = mainloop.target, records.gather, int(records.count)
    issuing = RECORD_INSTRUCTION * gather.instructions / SCHEDULERS
    cycles = max(issuing, RECORD_WAVEFRONT * gather.wavefronts) * count / target.multiprocessors
    traffic = (RECORD_TRAFFIC + (_stride(gather.panel) == 2)) * count * records.stage.size
    moving = cost.streaming(traffic, target)
    return RECORD_LAUNCH + cost.overlapped(moving, cycles / target.clock_hz)


def _stride(panel: Panel) -> int:
    """The elements from a value to the nearest of its neighbours in a stage."""
    return min(abs(walk.offset(1)) or 1 for walk in (panel.line, panel.column))
