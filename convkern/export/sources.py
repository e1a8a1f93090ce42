"""From a routine to the text of its header and its source."""

from typing import NamedTuple

from convkern.export import spelling
from convkern.export.routine import Routine
from convkern.ir.plan import WORKSPACE_ALIGNMENT, Kernel
from convkern.jit.cache import cubins
from convkern.jit.render import render_verbatim
from convkern.runtime import tensor_maps
from convkern.runtime.driver import counts_fallbacks
from convkern.runtime.executable import FIRST_DRIVER_TO_CAPTURE_PDL

SUFFIXES = ".h", ".c"


class _Code(NamedTuple):
    """One cubin, which several launches may share."""

    name: str
    image: bytes
    shared_bytes: int


def sources(name: str, routine: Routine) -> dict[str, str]:
    """The text of each file, by its name."""
    plan = routine.plan
    distinct = [*dict.fromkeys(kernel.source for kernel in plan.kernels)]
    codes = [
        _code([kernel for kernel in plan.kernels if kernel.source == source], cubin.image)
        for source, cubin in zip(
            distinct, cubins(distinct, routine.target.architecture), strict=True
        )
    ]

    def address(array: str, offset: int) -> str:
        """The C expression for a place in an array or in a buffer of the workspace."""
        if array in plan.buffers:
            return spelling.moved("workspace", plan.buffers[array].start + int(offset))
        return spelling.moved(spelling.identifier(array), int(offset))

    variables = dict(
        name=name,
        routine=routine,
        arrays=[*routine.inputs, *routine.results],
        launches=[(kernel, distinct.index(kernel.source)) for kernel in plan.kernels],
        codes=codes,
        address=address,
        c=spelling,
        counts_fallbacks=counts_fallbacks,
        tensor_maps=tensor_maps,
        first_driver_to_capture_pdl=FIRST_DRIVER_TO_CAPTURE_PDL,
        workspace_alignment=WORKSPACE_ALIGNMENT,
    )
    return {
        name + suffix: render_verbatim(f"export/routine{suffix}.j2", **variables)
        for suffix in SUFFIXES
    }


def _code(launches: list[Kernel], image: bytes) -> _Code:
    return _Code(launches[0].name, image, max(each.shared_bytes for each in launches))
