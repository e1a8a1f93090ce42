"""`convkern sass`: what the compiler has made of a layer's kernels. It needs no GPU."""

import argparse
from collections.abc import Iterator

from convkern.arch.occupancy import occupancy
from convkern.arch.target import TARGETS, Target
from convkern.cli import layer_flags
from convkern.ir.program import Launch
from convkern.jit.cache import cubins
from convkern.jit.compiler import Cubin
from convkern.jit.render import lower
from convkern.jit.sass import bank_conflicts, disassemble, instruction_mix, main_loop
from convkern.layers import placeholder
from convkern.ops.dispatch import effective
from convkern.profiler.output.records import printable
from convkern.tuning import heuristic
from convkern.tuning.options import Options

OPCODES_SHOWN = 8
_ARCHITECTURES = {f"sm_{capability}": target for capability, target in TARGETS.items()}


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "sass",
        help="show the registers, occupancy and mainloop of a layer's kernels",
        description="Compile the untuned kernels of layers, and sum them up. No GPU is needed.",
        allow_abbrev=False,
    )
    layer_flags.add_layers(parser)
    layer_flags.add_settings(parser)
    parser.add_argument("--arch", choices=_ARCHITECTURES, default="sm_90", help="sm_90 by default")
    parser.add_argument("--listing", action="store_true", help="print each mainloop too")


def run(arguments: argparse.Namespace) -> int:
    target = _ARCHITECTURES[arguments.arch]
    for task in layer_flags.tasks_of(layer_flags.layers_of(arguments), arguments):
        call = task.call(placeholder).prepared()
        options = effective(call, Options())
        algorithm, program = heuristic.choose(call.describe().problem, target, options)
        kernels = lower(program).kernels
        compiled = cubins([kernel.source for kernel in kernels], target.architecture)
        print(f"{printable(task.layer.name)}, {task.direction}, for {target.name}: {algorithm}")
        for launch, kernel, cubin in zip(program.launches, kernels, compiled, strict=True):
            print(f"\n{kernel.name}: {kernel.blocks} blocks of {kernel.threads} threads")
            for label, text in summary(launch, cubin, target):
                print(f"  {label:<11}{text}")
            if arguments.listing and launch.work:
                print(*(f"    {each.text}" for each in main_loop(disassemble(cubin))), sep="\n")
        print()
    return 0


def summary(launch: Launch, cubin: Cubin, target: Target) -> Iterator[tuple[str, str]]:
    """Labelled lines. Only a kernel that does the multiplying has a mainloop worth showing."""
    shared_bytes = int(launch.shared_bytes)
    blocks, share, limit = occupancy(target, int(launch.threads), cubin.registers, shared_bytes)
    yield "Registers", f"{cubin.registers} a thread, {cubin.spill_bytes} bytes spilled"
    yield "Shared", f"{shared_bytes} bytes a block"
    yield "Occupancy", f"{share:.0%}: blocks on a multiprocessor are held to {blocks} by {limit}"
    if not launch.work:
        return
    instructions = disassemble(cubin)
    loop = main_loop(instructions)
    yield "Mainloop" if loop else "No loop", f"{len(loop or instructions)} instructions"
    mix = instruction_mix(loop or instructions)
    for opcode, count in mix.most_common(OPCODES_SHOWN):
        yield "", f"{opcode:<8}{count:>5}{count / mix.total():>7.1%}"
    if mix["FFMA"]:
        conflicts = len(bank_conflicts(loop or instructions))
        yield "Conflicts", f"{conflicts} of {mix['FFMA']} FFMA read two registers from one bank"
