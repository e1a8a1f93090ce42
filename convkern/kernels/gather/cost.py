"""The cost model of the gather GEMM. The constants are cycles, fitted to timings on an H100."""

from convkern.ir.problem import GemmProblem
from convkern.kernels import cost
from convkern.kernels.gather.mainloop import Mainloop
from convkern.kernels.gemm.scheduler import Schedule
from convkern.kernels.gemm.split_k import gemm_seconds


def seconds(problem: GemmProblem, mainloop: Mainloop, schedule: Schedule) -> float:
    target, (m, n), depth = mainloop.target, mainloop.tile, mainloop.form.depth
    products = 3 if mainloop.is_split else 1
    lanes = target.features.wgmma_lanes or target.features.mma_lanes
    mma = products * m * max(n, 56) * depth * mainloop.element.itemsize / 2 / lanes * 1.2
    issue = fetch = units = 0.0
    for role, gather in mainloop.gathers.items():
        if role not in mainloop.staged:
            uses = mainloop.uses if role == "a" else 1
            issue += gather.instructions / uses
            fetch += gather.wavefronts / uses
            units += gather.units / uses * (not gather.panel.is_raw)
    warp = 90 + mainloop.is_split * 1.3 * n + mainloop.is_raw * depth * (5.0 if mainloop.is_split else 1.5)
    instructions = issue / 4 + warp * m / 64
    producing = (units * 2000 + 4.5 * issue) / mainloop.gatherers
    copied = sum(g.stage_bytes / g.panel.uses for g in mainloop.gathers.values()) / 36
    step = cost.overlapped(mma, 0.33 * mma + 1.75 * instructions, producing, fetch + mma / 2, copied)
    if schedule.phases > 1:
        step *= problem.flops / 2 / int(mainloop.contraction.count((*mainloop.contraction.sizes,)))
    if schedule.phases > 1 and mainloop.contraction.out.offset[mainloop.contraction.batch[-1]] == 1:
        step += 1500
    main = gemm_seconds(problem, schedule, target, lambda _, k: k * step + 300 + m * n / 16)
    pre = sum(cost.extra_pass(2.2 * int(r.bytes), target) for r in mainloop.records.values())
    launches = 1 + len(mainloop.staged) + schedule.needs_reduction
    return cost.as_the_caller_sees(main + pre + 1.5e-6, launches)
