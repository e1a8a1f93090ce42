"""Compiling exported C with the system's compiler, with warnings as errors."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
WARNINGS = "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"
C99, CPP = ("cc", "-std=c99"), ("c++", "-std=c++11", "-x", "c++")

ADAPTER = """\
#include "{name}.h"
static CUresult run_{name}(const CUdeviceptr *a, CUdeviceptr workspace, CUstream stream) {{
  return {name}_launch({arguments}, workspace, stream);
}}
"""
ROW = '{{"{name}", {count}, {name}_workspace_bytes, run_{name}, {name}_fallbacks}},'


@cache
def cuda_headers():
    pytest.importorskip("cuda.bindings")
    from cuda import pathfinder

    folder = pathfinder.find_nvidia_header_directory("cudart")
    assert folder and Path(folder, "cuda.h").exists(), "the CUDA runtime's wheel has cuda.h"
    return folder


def run(*command, folder=None):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def succeed(*command):
    done = run(*command)
    assert done.returncode == 0, done.stderr


def build(*arguments, language=C99):
    succeed(*language, *WARNINGS, "-pthread", "-isystem", cuda_headers(), *arguments)


def run_program(folder, arrays, libcuda):
    """Links program.c with the exports in a folder, and runs it.

    `arrays` has the bytes of each export's arrays by its name.
    """
    adapters, rows = [], []
    for name, contents in arrays.items():
        arguments = [f"a[{i}]" for i in range(len(contents))]
        arguments += ["NULL"] * (f"{name}_scalars" in (folder / f"{name}.h").read_text())
        adapters.append(ADAPTER.format(name=name, arguments=", ".join(arguments)))
        rows.append(ROW.format(name=name, count=len(contents)))
        for i, content in enumerate(contents):
            (folder / f"{name}.{i}").write_bytes(content)
    (folder / "cases.h").write_text(
        "\n".join([*adapters, "static const Case cases[] = {", *rows, "};\n"])
    )
    sources = HERE / "program.c", *(folder / f"{name}.c" for name in arrays)
    linking = libcuda, f"-Wl,-rpath,{Path(libcuda).parent}", "-Wl,--allow-shlib-undefined"
    build("-I", folder, *sources, *linking, "-o", folder / "program")
    return run(folder / "program", folder=folder)


def differences(folder, expected):
    """How many bytes differ, in each array that program.c saved with other bytes than expected."""
    counts = {}
    for name, contents in expected.items():
        for i, content in enumerate(contents):
            for path in folder.glob(f"{name}.{i}.*"):
                wrong = np.fromfile(path, np.uint8) != np.frombuffer(content, np.uint8)
                counts[path.name] = int(wrong.sum())
    return {name: count for name, count in counts.items() if count}
