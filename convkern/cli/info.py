"""`convkern info`: each GPU, and its peaks."""

import argparse

from convkern.arch.features import KIB
from convkern.cli.arrays import need_gpu
from convkern.jit.compiler import compiler_version
from convkern.profiler import peaks
from convkern.profiler.output.terminal import table
from convkern.runtime import driver

HEADINGS = ("Peak", "By the clock", "Measured", "Unit")


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    subparsers.add_parser(
        "info",
        help="show each GPU and its peaks",
        description="Show each GPU and its peaks, by the clock and as measured now.",
    )


def run(arguments: argparse.Namespace) -> int:
    need_gpu("info")
    print(f"Driver for {driver.version()}, {compiler_version()}")
    for ordinal in range(driver.gpu_count()):
        _show(driver.device(ordinal))
    return 0


def _show(device: driver.Device) -> None:
    target = device.target
    print(
        f"\nGPU {device.ordinal}: {target.name}, sm_{target.capability}\n"
        f"{target.multiprocessors} multiprocessors at {target.clock_hz / 1e6:.0f} MHz, "
        f"each with {target.shared_bytes // KIB} KiB of shared memory\n"
        f"{device.memory_bytes / KIB**3:.1f} GiB of memory, "
        f"{device.attribute('L2_CACHE_SIZE') / KIB**2:g} MiB of L2 cache\n"
    )
    rows = []
    for pipe in (*peaks.pipes(target), None):
        name, unit = (pipe.value, "TFLOP/s") if pipe else ("memory", "TB/s")
        rates = target.published_peak(pipe), peaks.measured(device, pipe)
        rows.append([name, *(f"{rate / 1e12:.2f}" if rate else "unknown" for rate in rates), unit])
    print(*table(HEADINGS, rows, HEADINGS[1:3]), sep="\n")
