"""CUDA source to machine code, through NVRTC. It needs neither a GPU nor a driver."""

import functools
import re
import site
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convkern.arch.features import FEATURES
from convkern.jit.nvrtc import bindings, checked, compile_program

FLAGS = ("-std=c++17", "-default-device", "--minimal", "--ptxas-options=-v")
"""No fast math and no flushing to zero: float32 keeps its denormals."""


class CompileError(RuntimeError):
    """NVRTC refused a source. The message ends with its log."""

    def __str__(self) -> str:
        return f"NVRTC could not compile the kernel:\n{self.args[0]}"


@dataclass(frozen=True)
class Cubin:
    """One kernel's machine code, and what the compiler said of it."""

    image: bytes = field(repr=False)
    log: str

    @property
    def registers(self) -> int:
        """The registers of one thread."""
        return max(self._reported(r"Used (\d+) registers"))

    @property
    def spill_bytes(self) -> int:
        """The bytes of spill stores and spill loads together."""
        return sum(self._reported(r"(\d+) bytes spill (?:stores|loads)"))

    @property
    def stack_bytes(self) -> int:
        """One thread's local memory: its spills, and arrays that are indexed dynamically."""
        return sum(self._reported(r"(\d+) bytes stack frame"))

    def _reported(self, pattern: str) -> list[int]:
        """A figure of ptxas's report, for the kernel and each function that it did not inline."""
        return [int(figure) for figure in re.findall(pattern, self.log)]


Backend = Callable[[str, Sequence[str]], tuple[bytes | None, str]]
"""What calls NVRTC, in this process or in another."""


def compile_cubin(
    source: str,
    architecture: str,
    backend: Backend = compile_program,
    *,
    flags: Sequence[str] = FLAGS,
) -> Cubin:
    """Compile a source that holds one kernel, for an architecture such as "sm_90a".

    NVRTC runs without the interpreter's lock, so threads compile in parallel.
    """
    _require_support(architecture)
    options = [*flags, f"--gpu-architecture={architecture}"]
    # A hit in NVRTC's own cache would come without ptxas's report.
    image, log = backend(source, [*options, "--no-cache"])
    if image is None and "--no-cache" in log:  # An older NVRTC has neither that nor the option.
        image, log = backend(source, options)
    if image is None:
        raise CompileError(log)
    return Cubin(image, log)


@functools.cache
def compiler_version() -> str:
    """The compiler's name and version, such as "NVRTC 13.0.88".

    Loading NVRTC takes longer than all the rest of a start from the disk cache, so the library
    is asked only if it did not come in a wheel, whose folder's name tells.
    """
    wheels = _installed("nvidia_cuda_nvrtc*")  # Of several, the bindings may load any.
    return f"NVRTC {wheels.pop() if len(wheels) == 1 else _library_version()}"


def _installed(distribution: str) -> set[str]:
    """The installed versions of a distribution. `importlib.metadata` is too slow to import."""
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return {
        record.stem.partition("-")[2]
        for folder in folders
        for record in Path(folder).glob(f"{distribution}-*.dist-info")
    }


def _library_version() -> str:
    return ".".join(map(str, checked(_nvrtc().nvrtcVersion())))


def _require_support(architecture: str) -> None:
    """NVRTC itself would only call the architecture an invalid option."""
    nvrtc = _nvrtc()
    capability = int(architecture.removeprefix("sm_").rstrip("af"))
    (supported,) = checked(nvrtc.nvrtcGetSupportedArchs())
    first = FEATURES[capability].first_nvrtc if capability in FEATURES else None
    if first and first > tuple(checked(nvrtc.nvrtcVersion())):
        needed = f"NVRTC {first[0]}.{first[1]} or later"
    elif capability > max(supported):
        needed = "a later NVRTC"
    else:
        return
    raise ImportError(
        f"{architecture} needs {needed}, but this is NVRTC {_library_version()}: upgrade the "
        "package nvidia-cuda-nvrtc-cu12 for CUDA 12, or nvidia-cuda-nvrtc for CUDA 13"
    )


@functools.cache
def _nvrtc() -> Any:
    """The bindings, with their library loaded."""
    try:
        nvrtc = bindings()
        nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise ImportError(
            "compiling kernels needs NVRTC and cuda-bindings: install convkern[cuda12] or "
            "convkern[cuda13], whichever matches the driver's CUDA version, or with no GPU "
            "convkern[nvrtc]"
        ) from error
    return nvrtc
