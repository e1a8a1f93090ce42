"""What can be shown of a GPU kernel with no GPU: its registers and its instructions."""

from convkern.arch.target import H100
from convkern.cli.sass import summary
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.layers import Layer, placeholder
from convkern.tuning import heuristic
from convkern.tuning.options import Options


def report(layer: Layer) -> list[tuple[str, str]]:
    """Labelled lines on the kernel that an H100 would run, or on the tool that is missing."""
    problem = layer.call(placeholder).prepared().describe().problem
    algorithm, program = heuristic.choose(problem, H100, Options(precision="ieee"))
    head = "Kernel", f"{algorithm}, as an {H100.name} would run a whole batch"
    (mainloop,) = (launch for launch in program.launches if launch.work)
    try:
        (cubin,) = cubins([render(mainloop).source], H100.architecture)
        return [head, *summary(mainloop, cubin, H100)]
    except (ImportError, FileNotFoundError) as error:
        tool = "NVRTC" if isinstance(error, ImportError) else "nvdisasm"
        return [head, ("Not shown", f"its machine code needs {tool}: install convkern[nvrtc].")]
