"""`convkern sass` on a user's own source or cubin."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from convkern.cli import main
from convkern.jit import kernel_files
from convkern.jit.compiler import compile_cubin
from convkern.jit.tools import find_tool

SOURCE = """\
#include "parts/tile.cuh"
// Größe: one tile.
namespace mine {
template <int N> __global__ void __launch_bounds__(256) dot(float* a, int n) {
  __shared__ float tile[N];
  tile[threadIdx.x] = a[threadIdx.x];
  __syncthreads();
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) sum = fmaf(tile[i], a[i], sum);
  a[threadIdx.x] = sum;
}
template __global__ void dot<TILE>(float*, int);
}
extern "C" __global__ void add(int* a, int n) {
#pragma unroll 1
  for (int i = 0; i < n; ++i) a[i] += 1;
}
extern "C" __global__ void pick(int* a) {
  int table[64] = {};
  table[a[0]] = 1;
  a[0] = table[a[1]];
}
"""
SMALL = 'extern "C" __global__ void one(int* a) { *a = 1; }\n'


@pytest.fixture
def sass(capsys, monkeypatch):
    """Runs the command on a machine with no nvcc."""
    monkeypatch.setattr(kernel_files, "find_tool", lambda name: None)

    def run(path, *flags, status=0):
        assert main(["sass", str(path), *flags]) == status
        return capsys.readouterr()[status == 2]

    return run


def saved(folder, encoding="utf-8", newline="\n"):
    (folder / "parts").mkdir(parents=True)
    (folder / "parts/tile.cuh").write_text('#include "size.cuh"', newline=newline)
    (folder / "parts/size.cuh").write_text("#define TILE \\\n  512", newline=newline)
    (path := folder / "my kernels.cu").write_text(SOURCE, encoding, newline=newline)
    return path


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_each_kernel_has_its_own_figures(sass, tmp_path, architecture):
    head, *parts = sass(saved(tmp_path), "--arch", architecture, "--listing").split("\n\n")
    assert f"for {architecture}, compiled by NVRTC" in head
    add, dot, pick = (
        next(part for part in parts if name in part.partition("\n")[0])
        for name in ("add", "dot", "pick")
    )
    if shutil.which("c++filt"):
        assert dot.startswith("mine::dot<512>(float*, int)\n")
    assert re.search(r"Shared +2048 bytes.*\n +Occupancy +with 256 threads, 100%.*\n +Mainl", dot)
    assert len(re.findall(r"^    FFMA R", dot, re.MULTILINE)) == 1
    assert re.search(r" 0 bytes of local memory\n +Shared +0 bytes(?s:.*)1024 threads", add)
    assert "Mainloop" in add
    assert re.search(r" 256 bytes of local memory(?s:.*)No loop", pick)


def test_a_file_reads_the_same_however_it_is_saved(sass, tmp_path, monkeypatch):
    clean = saved(tmp_path / "clean")
    (cubin := tmp_path / "A.CUBIN").write_bytes(kernel_files.compile_file(clean, "sm_90a")[0])
    expected = sass(cubin).partition("\n")[2]
    monkeypatch.chdir(tmp_path / "clean")
    Path("parts/tile.cuh").write_text("#error This header is beside another file.")
    for encoding in ("utf-8-sig", "cp1252"):
        path = saved(tmp_path / f"José's {encoding}", encoding, "\r\n")
        assert sass(path).partition("\n")[2] == expected


def test_the_stack_of_a_called_function_is_said_to_be_left_out(sass, tmp_path):
    (path := tmp_path / "a.cu").write_text(
        "__device__ int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2); }\n"
        "__global__ void k(int* a) { *a = f(*a); }"
    )
    assert "local memory, without its callees'" in sass(path)


def test_a_cubin_names_its_own_architecture(sass, tmp_path):
    (path := tmp_path / "a.cubin").write_bytes(compile_cubin(SMALL, "sm_87").image)
    assert re.search(r"for sm_87\n(?s:.*)Occupancy +not known", sass(path))
    assert "is compiled for sm_87" in sass(path, "--arch", "sm_90", status=2)
    path.write_bytes(path.read_bytes()[:900])
    assert "a.cubin is damaged" in sass(path, status=2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.cu", b"\n__global__ void f() { oops; }", r'not compile.*a\.cu\(2\): error: .*"oops"'),
        ("a.cu", b'#include "gone.h"', r"cannot open.*gone\.h"),
        ("a.cu", b'#include "marked.h"', "byte-order mark in an included file"),
        ("a.cu", b"#include <iostream>", "need nvcc"),
        ("a.cu", b"template <int N> __global__ void f() {}", "no __global__.*instantiated"),
        ("a.cu", b"", "no __global__"),
        ("a.cu", SMALL.encode("utf-16"), "UTF-16"),
        ("a.cubin", b"", "no cubin, as it is empty"),
        ("a.cubin", SMALL.encode(), "no cubin, as it has no ELF header"),
        ("a.cubin", Path(sys.executable).read_bytes()[:64], "code for the host"),
        ("a.o", Path(sys.executable).read_bytes()[:64], "cuobjdump -xelf"),
        ("a.ptx", b".version 8.0", "make one with nvcc -cubin"),
        ("a.cpp", b"", "no __global__"),
        ("a.cubin", None, "No such file"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_file_is_refused_with_its_cause(sass, tmp_path, name, content, message):
    (tmp_path / "marked.h").write_text(SMALL, "utf-8-sig")
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert re.search(message, sass(tmp_path / name, status=2))


def test_the_flags_of_layers_are_refused(sass):
    assert "out --n, --dtype" in sass("a.cu", "--n", "2", "--dtype", "float16", status=2)


@pytest.mark.skipif(not find_tool("nvcc"), reason="nvcc is not installed")
def test_a_whole_program_goes_to_nvcc(tmp_path, capsys):
    path = saved(tmp_path / 'a "$b", c')
    path.write_text(f"#include <stdio.h>\n{SOURCE}int main() {{ pick<<<1, 1>>>(0); }}")
    assert main(["sass", str(path)]) == 0
    assert re.search(r"compiled by nvcc\n(?s:.*)2048 bytes a block", capsys.readouterr().out)
