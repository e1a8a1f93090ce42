"""The wheel holds all that a first run needs, with no checkout in reach."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder into which the wheel has been unpacked."""
    pytest.importorskip("build")
    pytest.importorskip("hatchling")
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", dist]
    subprocess.run([*command, CHECKOUT], cwd=dist, check=True)
    (wheel,) = dist.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


@pytest.fixture
def python(installed, tmp_path):
    """Runs Python in an empty folder, with the wheel and with no GPU, and returns its output."""

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(installed), "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    return python


def test_the_demo_compiles_a_kernel_from_the_wheel(python, installed):
    origin = python("-c", "import convkern; print(convkern.__file__)").strip()
    assert Path(origin).is_relative_to(installed)
    out = python("-m", "convkern", "demo")
    assert re.search(r"^Registers +\d+ a thread", out, re.MULTILINE)
    assert "FFMA" in out


def test_importing_loads_no_gpu_library(python):
    modules = python("-c", "import convkern, sys; print(*sys.modules)").split()
    assert "convkern" in modules
    assert not {"cupy", "torch", "cuda"} & {name.partition(".")[0] for name in modules}


def test_the_wheel_has_the_packages_version(python):
    script = "from importlib.metadata import version; print('convkern', version('convkern'))"
    assert python("-m", "convkern", "--version") == python("-c", script)


def test_the_wheel_offers_its_types(installed):
    assert (installed / "convkern" / "py.typed").exists()
