"""`convkern sass FILE.cu` and `FILE.cubin`: a user's own kernels."""

from collections.abc import Iterator
from pathlib import Path

from convkern.arch.target import H100, TARGETS, Target
from convkern.cli.sass_lines import Line, loop_lines, occupancy_text, show
from convkern.jit.cubin_contents import CompiledKernel, contents
from convkern.jit.kernel_files import compile_file, read_cubin
from convkern.jit.sass import longest_loop, main_loop
from convkern.profiler.output.records import printable

SOURCES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
SUFFIXES = (*SOURCES, ".cubin", ".fatbin", ".ptx", ".o", ".so")
"""A file with any other holds layers. What is not source must be a cubin, or is told why not."""
USUAL_BLOCKS = (128, 256, 512, 1024)
"""The threads for which a kernel without launch bounds has its occupancy shown."""


def report(path: Path, target: Target | None, *, listing: bool) -> None:
    """`target` is the one that was asked for, if any was."""
    if path.suffix.lower() not in SOURCES:
        image, origin = read_cubin(path), ""
    else:
        image, compiler = compile_file(path, (target or H100).architecture)
        origin = f", compiled by {compiler}"
    try:
        capability, is_linked, kernels = contents(image)
    except FileNotFoundError:  # It is nvdisasm that is missing.
        raise
    except OSError as error:
        raise ValueError(f"{path} is damaged, or too old or new a cubin: {error}") from error
    if target and target.capability != capability:
        raise ValueError(f"{path} is compiled for sm_{capability}: leave --arch out")
    if not kernels:
        raise ValueError(
            f"{path} has no __global__ function. A template counts once it is instantiated, "
            "as by `template __global__ void kernel<128>(float*);`"
        )
    print(f"{printable(str(path))}, for sm_{capability}{origin}")
    if not is_linked:
        print("It is relocatable code: linking may add registers, local and shared memory.")
    for kernel in kernels:
        whole = kernel.instructions
        loop = main_loop(whole) or longest_loop(whole)
        lines = *_resources(kernel, TARGETS.get(capability)), *loop_lines(loop, whole)
        show(printable(kernel.name), lines, (loop or whole) if listing else ())


def _resources(kernel: CompiledKernel, target: Target | None) -> Iterator[Line]:
    calls = any(each.opcode == "CALL" for each in kernel.instructions)
    local = f"{kernel.local_bytes} bytes of local memory" + ", without its callees'" * calls
    yield "Registers", f"{kernel.registers} a thread, {local}"
    yield "Shared", f"{kernel.shared_bytes} bytes a block, without any that a launch adds"
    if not target:
        yield "Occupancy", "not known for this architecture"
        return
    for turn, threads in enumerate([kernel.threads] if kernel.threads else USUAL_BLOCKS):
        text = occupancy_text(target, threads, kernel.registers, kernel.shared_bytes)
        yield "" if turn else "Occupancy", f"with {threads} threads, {text}"
