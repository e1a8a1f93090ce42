"""Where the CUDA toolkit's programs are."""

import shutil
from contextlib import suppress


def find_tool(name: str) -> str | None:
    """A program's path in NVIDIA's wheels, in a toolkit or on the PATH."""
    path: str | None = None
    with suppress(ImportError):
        from cuda.pathfinder import find_nvidia_binary_utility

        path = find_nvidia_binary_utility(name)
    return path or shutil.which(name)
