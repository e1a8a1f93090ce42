"""A program compiled, loaded and ready to launch."""

import struct
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_void_p

from convkern.jit.cache import cubins
from convkern.jit.compiler import Cubin
from convkern.jit.render import Source, render
from convkern.kernels.program import Launch, Program
from convkern.runtime import driver
from convkern.runtime.arguments import ArgumentPacker, Values

_LAUNCH_CONFIG = struct.Struct("7IPPI0P")
"""`CUlaunchConfig`: grid, block, shared memory, stream, attributes and their count."""


class Executable:
    def __init__(self, program: Program, device: driver.Device) -> None:
        sources = [render(launch) for launch in program.launches]
        compiled = cubins([source.text for source in sources], device.target.architecture)
        self._kernels = [
            _Kernel(*parts, device)
            for parts in zip(program.launches, sources, compiled, strict=True)
        ]
        self._buffers = tuple(program.buffer_offsets.items())
        self.program = program
        self.workspace_bytes = program.workspace_bytes

    def __call__(self, values: dict[str, float], stream: int, workspace: int = 0) -> None:
        """Queues the launches. The device's context must be current."""
        for name, offset in self._buffers:
            values[name] = workspace + offset
        for kernel in self._kernels:
            kernel.launch(values, stream)


def compile_ahead(programs: Sequence[Program], architecture: str) -> None:
    """Compiles the kernels of many programs side by side, so that loading each finds them."""
    launches = (launch for program in programs for launch in program.launches)
    cubins([render(launch).text for launch in launches], architecture)


class _Kernel:
    def __init__(self, launch: Launch, source: Source, cubin: Cubin, device: driver.Device) -> None:
        self._function = device.function(cubin.image, launch.name, launch.shared_bytes)
        self._shape = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        self._arguments = ArgumentPacker(launch, source.sizes)
        self._launch = driver.bare("cuLaunchKernelEx", c_char_p, c_void_p, c_void_p, c_void_p)

    def launch(self, values: Values, stream: int) -> None:
        config = _LAUNCH_CONFIG.pack(*self._shape, stream, 0, 0)
        arguments = byref(c_char_p(self._arguments(values)))
        if status := self._launch(config, self._function, arguments, None):
            driver.check("cuLaunchKernelEx", status)
