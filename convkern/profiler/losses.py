"""Where a program's time goes, beside the products that its problem needs."""

from collections.abc import Sequence

from convkern.ir.program import Program, Work
from convkern.profiler.report import Losses


def works(program: Program) -> list[Work | None]:
    return [each.work for each in program.launches]


def main_work(works: Sequence[Work | None]) -> Work | None:
    """The work of the kernel that multiplies the most."""
    return max(filter(None, works), key=lambda w: w.multiply_adds / w.products, default=None)


def losses(
    works: Sequence[Work | None], flops: int, seconds: Sequence[float], whole: float
) -> Losses:
    """A call's losses, from the `seconds` of each launch on its own and those of the `whole`."""
    timed = [(work, time) for work, time in zip(works, seconds, strict=True) if work]
    issued = sum(work.multiply_adds / work.products for work, _ in timed)
    if not issued:
        return Losses(0, 0, 0)
    main = sum(time for _, time in timed)
    return Losses(
        partial_tiles=max(1 - flops / 2 / issued, 0),
        last_wave=sum((1 - work.balance) * time for work, time in timed) / main,
        other_passes=max(1 - main / whole, 0) if len(timed) < len(seconds) else 0,
    )
