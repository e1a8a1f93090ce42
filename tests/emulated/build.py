"""Builds the emulated machine, and rendered kernels for it, with the system's C++ compiler."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-strict-aliasing")
MACHINE_FLAGS = (
    "-O1",
    "-march=native",
    "-fno-semantic-interposition",
    "-U_FORTIFY_SOURCE",  # It forbids a longjmp from one stack to another.
    "-D_XOPEN_SOURCE=700",
    f"-I{HERE}",
)
KERNEL_FLAGS = (
    "-Og",  # Most kernels take longer to compile than to run.
    "-fwrapv",
    "-fvisibility=hidden",
    "-fsanitize=bounds,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
    "-nodefaultlibs",  # Linking them is slow, and the machine has loaded them.
    f"-include{HERE / 'cuda.h'}",
)
ENTRY = """
#pragma GCC visibility push(default)
extern "C" const unsigned argument_bytes = sizeof(Arguments);
extern "C" void enter(const void* bytes) {{ {name}(read_bytes<Arguments>(bytes)); }}
"""


class BuildError(RuntimeError):
    """The C++ compiler refused a source."""


@cache
def machine():
    """The library that runs launches. It has one state, so calls keep the interpreter's lock."""
    source = "".join(f'#include "{path.name}"\n' for path in sorted(HERE.glob("*.cpp")))
    return ctypes.PyDLL(_compile(source, *MACHINE_FLAGS))


@cache
def kernel(source, name):
    """The library of one kernel, with its `enter` and its `argument_bytes`."""
    # CUDA takes this for the definition of a variable, which in C++ needs the braces.
    source = re.sub(r'extern "C" (__device__ [^;(){}]*;)', r'extern "C" { \1 }', source)
    return ctypes.CDLL(_compile(source + ENTRY.format(name=name), *KERNEL_FLAGS, machine()._name))


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="convkern-emulated-")


def _compile(source, *flags):
    stem = Path(_folder().name, hashlib.sha256(source.encode()).hexdigest()[:16])
    path, library = stem.with_suffix(".cpp"), str(stem.with_suffix(".so"))
    path.write_text(source)
    command = ["g++", *FLAGS, path, *flags, "-o", library]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BuildError(result.stderr)
    return library
