"""`convkern sass`: what the compiler has made of a layer's kernels or a file's, with no GPU."""

import argparse
from collections.abc import Iterator

from convkern.arch.target import ARCHITECTURES, H100, Target
from convkern.cli import layer_flags, sass_file
from convkern.cli.sass_lines import Line, loop_lines, occupancy_text, show
from convkern.ir.program import Launch
from convkern.jit.cache import cubins
from convkern.jit.compiler import Cubin
from convkern.jit.render import lower
from convkern.jit.sass import disassemble, main_loop
from convkern.layers import placeholder
from convkern.ops.dispatch import effective
from convkern.profiler.output.records import printable
from convkern.tuning import heuristic
from convkern.tuning.options import Options


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "sass",
        help="show the registers, occupancy and mainloop of a layer's kernels, or of your own",
        description="Compile the untuned kernels of layers, and sum them up. A FILE.cu or "
        "FILE.cubin in place of the layers is summed up in the same way. No GPU is needed.",
        allow_abbrev=False,
    )
    layer_flags.add_layers(parser)
    layer_flags.add_settings(parser)
    parser.add_argument("--arch", choices=ARCHITECTURES, help="sm_90 by default")
    parser.add_argument("--listing", action="store_true", help="print each mainloop too")


def run(arguments: argparse.Namespace) -> int:
    target, path = ARCHITECTURES.get(arguments.arch), arguments.file
    if path and path.suffix.lower() in sass_file.SUFFIXES:
        if flags := layer_flags.given(arguments):
            raise ValueError(f"{path} holds kernels, not layers: leave out {', '.join(flags)}")
        sass_file.report(path, target, listing=arguments.listing)
    else:
        _report_layers(arguments, target or H100)
    return 0


def _report_layers(arguments: argparse.Namespace, target: Target) -> None:
    for task in layer_flags.tasks_of(layer_flags.layers_of(arguments), arguments):
        call = task.call(placeholder).prepared()
        options = effective(call, Options())
        algorithm, program = heuristic.choose(call.describe().problem, target, options)
        kernels = lower(program).kernels
        compiled = cubins([kernel.source for kernel in kernels], target.architecture)
        print(f"{printable(task.layer.name)}, {task.direction}, for {target.name}: {algorithm}")
        for launch, kernel, cubin in zip(program.launches, kernels, compiled, strict=True):
            heading = f"{kernel.name}: {kernel.blocks} blocks of {kernel.threads} threads"
            code = disassemble(cubin) if arguments.listing and launch.work else []
            show(heading, summary(launch, cubin, target), main_loop(code) or code)
        print()


def summary(launch: Launch, cubin: Cubin, target: Target) -> Iterator[Line]:
    """Labelled lines. Only a kernel that does the multiplying has a mainloop worth showing."""
    shared_bytes = int(launch.shared_bytes)
    yield "Registers", f"{cubin.registers} a thread, {cubin.spill_bytes} bytes spilled"
    yield "Shared", f"{shared_bytes} bytes a block"
    yield "Occupancy", occupancy_text(target, int(launch.threads), cubin.registers, shared_bytes)
    if launch.work:
        instructions = disassemble(cubin)
        yield from loop_lines(main_loop(instructions), instructions)
