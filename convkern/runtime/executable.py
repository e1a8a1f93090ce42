"""A launch plan compiled, loaded and ready to launch."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import Array, addressof, byref, c_char, c_char_p, c_void_p, create_string_buffer
from functools import cache, lru_cache, partial

from convkern.ir.plan import Kernel, LaunchPlan
from convkern.ir.program import Program
from convkern.jit.cache import cubins
from convkern.jit.compiler import Cubin
from convkern.jit.render import render
from convkern.runtime import driver
from convkern.runtime.arguments import ArgumentPacker
from convkern.runtime.tensor_maps import encoder

_LAUNCH_CONFIG = struct.Struct("7IPPI0P")
"""`CUlaunchConfig`: grid, block, shared memory, stream, attributes and their count."""
_ATTRIBUTE = struct.Struct("I4x3I52x")
"""`CUlaunchAttribute`: which it is, and a value of up to three numbers."""
FIRST_DRIVER_TO_CAPTURE_PDL = 12030
REMEMBERED_CALLS = 32

_Loaded = tuple[Callable[[int], bytes], c_void_p, Callable[[Sequence[float]], bytes]]
"""What configures a kernel for a stream, its function, and what packs its arguments."""


class Executable:
    def __init__(
        self,
        plan: LaunchPlan,
        device: driver.Device,
        names: Sequence[str],
        compiled: Sequence[Cubin] = (),
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        """`names` are those of the arrays and scalars whose values `launch` will be given. The
        `fixed` scalars are the same in every launch."""
        fixed = fixed or {}
        sources = [kernel.source for kernel in plan.kernels]
        compiled = compiled or cubins(sources, device.target.architecture)
        loaded = [
            (
                _configurer(kernel, device),
                c_void_p(device.function(cubin.image, kernel.name, kernel.shared_bytes)),
                ArgumentPacker(kernel, [*names, *fixed, *plan.buffers], encoder).pack,
            )
            for kernel, cubin in zip(plan.kernels, compiled, strict=True)
        ]
        # Memory pools hand out the same addresses again. Scalars are no keys, as 0.0 equals -0.0.
        scalars = {name for kernel in plan.kernels for name, _ in kernel.scalars}
        remembered = 0 if scalars - {*fixed} else REMEMBERED_CALLS
        offsets = [buffer.start for buffer in plan.buffers.values()]
        arguments = partial(_arguments, loaded, [*fixed.values()], offsets)
        self._arguments = lru_cache(remembered)(arguments)
        self._launch = driver.bare("cuLaunchKernelEx")
        self.workspace_bytes = plan.workspace_bytes

    def launch(self, values: Sequence[float], stream: int, workspace: int = 0) -> None:
        """Queues the kernels. The device's context must be current."""
        for arguments in self._arguments(stream, workspace, *values):
            if status := self._launch(*arguments):
                driver.check("cuLaunchKernelEx", status)


def _arguments(
    kernels: Sequence[_Loaded],
    fixed: Iterable[float],
    offsets: Iterable[int],
    stream: int,
    workspace: int,
    *values: float,
) -> list[tuple[object, ...]]:
    """Those of `cuLaunchKernelEx`, for each kernel."""
    values += (*fixed, *map(workspace.__add__, offsets))
    return [
        (configure(stream), function, byref(c_char_p(pack(values))), None)
        for configure, function, pack in kernels
    ]


def compile_ahead(programs: Sequence[Program], architecture: str) -> None:
    """Compiles the kernels of many programs side by side, so that loading each finds them."""
    launches = (launch for program in programs for launch in program.launches)
    cubins([render(launch).source for launch in launches], architecture)


def _configurer(kernel: Kernel, device: driver.Device) -> Callable[[int], bytes]:
    recent = driver.call("cuDriverGetVersion") >= FIRST_DRIVER_TO_CAPTURE_PDL
    memory, count = _attributes(
        kernel.cluster, kernel.pdl and recent and device.target.features.pdl
    )
    shape = (kernel.blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes)
    attributes = addressof(memory)
    return lambda stream: _LAUNCH_CONFIG.pack(*shape, stream, attributes, count)


@cache
def _attributes(cluster: int, pdl: bool) -> tuple[Array[c_char], int]:
    names, chosen = driver.bindings().CUlaunchAttributeID, []
    if cluster > 1:
        chosen.append((names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster, 1, 1))
    if pdl:
        chosen.append((names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
    packed = b"".join(_ATTRIBUTE.pack(*attribute) for attribute in chosen)
    return create_string_buffer(packed, 2 * _ATTRIBUTE.size), len(chosen)
