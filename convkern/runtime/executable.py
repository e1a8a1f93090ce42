"""A program compiled, loaded and ready to launch."""

import struct
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_void_p
from functools import lru_cache

from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.kernels.program import Launch, Program
from convkern.runtime import driver
from convkern.runtime.arguments import ArgumentPacker

_LAUNCH_CONFIG = struct.Struct("7IPPI0P")
"""`CUlaunchConfig`: grid, block, shared memory, stream, attributes and their count."""


class Executable:
    def __init__(self, program: Program, device: driver.Device, names: Sequence[str]) -> None:
        """`names` are those of the arrays and scalars whose values `launch` will be given."""
        sources = [render(launch) for launch in program.launches]
        compiled = cubins([source.text for source in sources], device.target.architecture)
        offsets = program.buffer_offsets
        self._kernels = [
            (
                _configurer(launch),
                c_void_p(device.function(cubin.image, launch.name, launch.shared_bytes)),
                ArgumentPacker(launch, source.sizes, [*names, *offsets]).pack,
            )
            for launch, source, cubin in zip(program.launches, sources, compiled, strict=True)
        ]
        self._offsets = tuple(offsets.values())
        self._launch = driver.bare("cuLaunchKernelEx")
        self.workspace_bytes = program.workspace_bytes

    def launch(self, values: Sequence[float], stream: int, workspace: int = 0) -> None:
        """Queues the kernels. The device's context must be current."""
        if self._offsets:
            values = [*values, *map(workspace.__add__, self._offsets)]
        for configure, function, pack in self._kernels:
            arguments = byref(c_char_p(pack(values)))
            if status := self._launch(configure(stream), function, arguments, None):
                driver.check("cuLaunchKernelEx", status)


def compile_ahead(programs: Sequence[Program], architecture: str) -> None:
    """Compiles the kernels of many programs side by side, so that loading each finds them."""
    launches = (launch for program in programs for launch in program.launches)
    cubins([render(launch).text for launch in launches], architecture)


def _configurer(launch: Launch) -> Callable[[int], bytes]:
    shape = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
    return lru_cache(maxsize=8)(lambda stream: _LAUNCH_CONFIG.pack(*shape, stream, 0, 0))
