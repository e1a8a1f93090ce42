"""Where a program's time goes, beside the products that its problem needs."""

from collections.abc import Sequence

from convkern.kernels.program import Program, Work
from convkern.profiler.report import Losses


def main_work(program: Program) -> Work | None:
    """That of the kernel which multiplies the most."""
    works = (launch.work for launch in program.launches if launch.work)
    return max(works, key=lambda work: work.multiply_adds / work.products, default=None)


def losses(program: Program, flops: int, seconds: Sequence[float], whole: float) -> Losses:
    """`seconds` are those of each launch on its own, and `whole` those of the call."""
    pairs = zip(program.launches, seconds, strict=True)
    timed = [(launch.work, time) for launch, time in pairs if launch.work]
    issued = sum(work.multiply_adds / work.products for work, _ in timed)
    if not issued:
        return Losses(0, 0, 0)
    main = sum(time for _, time in timed)
    return Losses(
        partial_tiles=max(1 - flops / 2 / issued, 0),
        last_wave=sum((1 - work.balance) * time for work, time in timed) / main,
        other_passes=max(1 - main / whole, 0) if len(timed) < len(seconds) else 0,
    )
