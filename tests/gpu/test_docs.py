"""The examples in the docs, with only the modules and NVIDIA libraries that their page installs."""

import re
from importlib import metadata
from importlib.util import find_spec

import pytest

from tests.frameworks.examples import distributions_for, example, run_with_only
from tests.installation import file_names

pytestmark = pytest.mark.lengthy

PRINT_MAPPED_FILES = "print(open('/proc/self/maps').read())"
NVIDIA_LIBRARY = re.compile(r"/(lib(?:cu|nv|nccl)[\w.-]*?)\.so")
OF_THE_SYSTEM = re.compile(r"libcuda|libcudadebugger|libnvcuvid|libnvidia-.*|libcurl.*")
"""The driver's libraries, and one that only sounds like NVIDIA's."""
OPTIONAL = {"libcublasLt"}
"""Importing CuPy loads it if it is there. A real use of cuBLAS would load libcublas too."""


def check(folder, page, *sequels):
    """A CUDA toolkit on the machine would supply a library that the extras lack."""
    cuda = "cuda" + metadata.version("cuda-bindings").partition(".")[0]
    distributions = distributions_for(page, cuda)
    code = "".join(map(example, (page, *sequels))) + PRINT_MAPPED_FILES
    loaded = set(NVIDIA_LIBRARY.findall(run_with_only(distributions, code, folder)))
    installed = {name.partition(".so")[0] for name in file_names(distributions)} | OPTIONAL
    assert {name for name in loaded - installed if not OF_THE_SYSTEM.fullmatch(name)} == set()
    assert "libcuda" in loaded, "the example must have used the GPU"


def test_the_readme_and_the_pages_that_go_on_with_its_arrays(tmp_path):
    check(tmp_path, "README.md", "docs/cache.md", "docs/profiler.md", "docs/tuning.md")


@pytest.mark.parametrize("name", ["epilogues", "linalg", "scipy", "streaming"])
def test_an_example_with_cupy(name, tmp_path):
    check(tmp_path, f"docs/{name}.md")


@pytest.mark.parametrize(
    ("name", "framework"), [("pytorch", "torch"), ("jax", "jax"), ("pycuda", "pycuda")]
)
def test_an_example_with_a_framework(name, framework, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
    if not find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    check(tmp_path, f"docs/{name}.md")
