"""A program compiled, loaded and ready to launch."""

import struct
from collections.abc import Callable, Iterable, Sequence
from ctypes import Array, addressof, byref, c_char, c_char_p, c_void_p, create_string_buffer
from functools import cache, lru_cache, partial

from convkern.jit.cache import cubins
from convkern.jit.compiler import Cubin
from convkern.jit.render import render
from convkern.kernels.program import Launch, Program
from convkern.runtime import driver
from convkern.runtime.arguments import ArgumentPacker
from convkern.runtime.tensor_maps import encoder

_LAUNCH_CONFIG = struct.Struct("7IPPI0P")
"""`CUlaunchConfig`: grid, block, shared memory, stream, attributes and their count."""
_ATTRIBUTE = struct.Struct("I4x3I52x")
"""`CUlaunchAttribute`: which it is, and a value of up to three numbers."""
_FIRST_DRIVER_TO_CAPTURE_EARLY_LAUNCHES = 12030
REMEMBERED_CALLS = 32

_Kernel = tuple[Callable[[int], bytes], c_void_p, Callable[[Sequence[float]], bytes]]
"""What configures it for a stream, its function, and what packs its arguments."""
_Arguments = list[tuple[object, ...]]
"""Those of `cuLaunchKernelEx`, for each kernel."""


class Launchable:
    """Kernels whose arguments follow from a stream, a workspace and some values."""

    def __init__(
        self, arguments: Callable[..., _Arguments], workspace_bytes: int, remembered: int
    ) -> None:
        """Memory pools hand out the same addresses again, so some calls are `remembered`."""
        self.arguments, self.workspace_bytes = arguments, workspace_bytes
        self._remembered = lru_cache(remembered)(arguments)
        self._launch = driver.bare("cuLaunchKernelEx")

    def launch(self, values: Sequence[float], stream: int, workspace: int = 0) -> None:
        """Queues the kernels. The device's context must be current."""
        for arguments in self._remembered(stream, workspace, *values):
            if status := self._launch(*arguments):
                driver.check("cuLaunchKernelEx", status)


class Executable(Launchable):
    def __init__(
        self,
        program: Program,
        device: driver.Device,
        names: Sequence[str],
        compiled: Sequence[Cubin] = (),
    ) -> None:
        """`names` are those of the arrays and scalars whose values `launch` will be given."""
        sources = [render(launch) for launch in program.launches]
        compiled = compiled or cubins(
            [source.text for source in sources], device.target.architecture
        )
        offsets = program.buffer_offsets
        kernels = [
            (
                _configurer(launch, device),
                c_void_p(device.function(cubin.image, launch.name, launch.shared_bytes)),
                ArgumentPacker(launch, source.sizes, [*names, *offsets], encoder).pack,
            )
            for launch, source, cubin in zip(program.launches, sources, compiled, strict=True)
        ]
        # Scalars are no keys, as 0.0 equals -0.0.
        remembered = 0 if any(launch.scalars for launch in program.launches) else REMEMBERED_CALLS
        arguments = partial(_arguments, kernels, offsets.values())
        super().__init__(arguments, program.workspace_bytes, remembered)


class Chain(Launchable):
    """Executables that take no scalars, and one workspace in turn."""

    def __init__(self, links: Sequence[tuple[Executable, Sequence[int]]]) -> None:
        """Each comes with the places of its values among the chain's."""

        def arguments(stream: int, workspace: int, *values: int) -> _Arguments:
            found = []
            for link, places in links:
                found += link.arguments(stream, workspace, *map(values.__getitem__, places))
            return found

        largest = max((link.workspace_bytes for link, _ in links), default=0)
        super().__init__(arguments, largest, REMEMBERED_CALLS)


def _arguments(
    kernels: Sequence[_Kernel], offsets: Iterable[int], stream: int, workspace: int, *values: float
) -> _Arguments:
    values += tuple(map(workspace.__add__, offsets))
    return [
        (configure(stream), function, byref(c_char_p(pack(values))), None)
        for configure, function, pack in kernels
    ]


def compile_ahead(programs: Sequence[Program], architecture: str) -> None:
    """Compiles the kernels of many programs side by side, so that loading each finds them."""
    launches = (launch for program in programs for launch in program.launches)
    cubins([render(launch).text for launch in launches], architecture)


def _configurer(launch: Launch, device: driver.Device) -> Callable[[int], bytes]:
    recent = driver.call("cuDriverGetVersion") >= _FIRST_DRIVER_TO_CAPTURE_EARLY_LAUNCHES
    early = launch.early and recent and device.target.capability >= 90
    memory, count = _attributes(launch.cluster, early)
    shape = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
    attributes = addressof(memory)
    return lambda stream: _LAUNCH_CONFIG.pack(*shape, stream, attributes, count)


@cache
def _attributes(cluster: int, early: bool) -> tuple[Array[c_char], int]:
    names, chosen = driver.bindings().CUlaunchAttributeID, []
    if cluster > 1:
        chosen.append((names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster, 1, 1))
    if early:
        chosen.append((names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
    packed = b"".join(_ATTRIBUTE.pack(*attribute) for attribute in chosen)
    return create_string_buffer(packed, 2 * _ATTRIBUTE.size), len(chosen)
