"""A report with invented, round figures."""

from convkern.arch.target import Pipe
from convkern.kernels.gather.family import GatherGemm
from convkern.profiler.peaks import Peak
from convkern.profiler.report import Losses, PeerResult, Report

REPORT = Report(
    algorithm=GatherGemm("fp16x3", (128, 128)),
    seconds=1e-3,
    spread=0.01,
    flops=10**11,
    bytes=10**8,
    pipe=Pipe.HALF,
    products=3,
    peak=Peak(1e15, False),
    bandwidth=Peak(3e12, False),
    losses=Losses(0.02, 0.03, 0.2),
    kernels={"stage": 2e-4, "gather_gemm": 8e-4},
    fell_back=False,
    error=2e-7,
    peer=PeerResult("cuDNN", "float32 with TF32 off", 2.5e-3),
)
