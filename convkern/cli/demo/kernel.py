"""What can be shown of a GPU kernel with no GPU: its registers and its instructions."""

from collections.abc import Iterator

import numpy as np

from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.jit.sass import disassemble, instruction_mix, main_loop
from convkern.layers import Layer
from convkern.ops.public import call_of
from convkern.problems.target import H100
from convkern.selection import heuristic
from convkern.selection.options import Options

OPCODES_SHOWN = 6


def report(layer: Layer) -> Iterator[tuple[str, str]]:
    """Labelled lines on the kernel that an H100 would run, or on the tool that is missing."""
    function, arrays, keywords = layer.call(np.empty)
    problem = call_of(function, *arrays, **keywords).describe().problem
    algorithm, program = heuristic.choose(problem, H100, Options(precision="ieee"))
    yield "Kernel", f"{algorithm}, as an {H100.name} would run a whole batch"
    try:
        compiled = cubins([render(launch).text for launch in program.launches], H100.architecture)
        loops = {cubin: main_loop(disassemble(cubin)) for cubin in compiled}
    except (ImportError, FileNotFoundError) as error:
        tool = "NVRTC" if isinstance(error, ImportError) else "nvdisasm"
        yield "Not shown", f"its machine code needs {tool}: install convkern[demo]."
        return
    cubin, loop = max(loops.items(), key=lambda item: len(item[1]))
    yield "Registers", f"{cubin.registers} a thread, {cubin.spill_bytes} bytes spilled"
    yield "Main loop", f"{len(loop)} instructions"
    for opcode, count in instruction_mix(loop).most_common(OPCODES_SHOWN):
        yield "", f"{opcode:<8}{count:>5}{count / len(loop):>7.1%}"
