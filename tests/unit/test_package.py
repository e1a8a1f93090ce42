"""The version, and what the extras bring."""

import re
from pathlib import Path

import pytest

import convkern as ck
from convkern.cli import main
from tests.installation import closure


def test_the_command_prints_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"convkern {ck.__version__}\n"


def test_the_changelog_has_this_version_as_its_latest():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert re.findall(r"^## (\d\S+)", changelog, re.MULTILINE)[0] == ck.__version__


@pytest.mark.parametrize(
    ("extra", "curand"), [("cuda12", "nvidia-curand-cu12"), ("cuda13", "nvidia-curand")]
)
def test_a_cuda_extra_brings_what_cupys_random_numbers_need(extra, curand):
    assert curand in closure(f"convkern[{extra}]")


@pytest.mark.parametrize(
    ("extra", "cufft"), [("cuda12", "nvidia-cufft-cu12"), ("cuda13", "nvidia-cufft")]
)
def test_a_cuda_extra_brings_what_cupys_fft_needs(extra, cufft):
    assert cufft in closure(f"convkern[{extra}]")


def test_cuda_12_comes_with_no_wheel_of_cuda_13():
    """Those would load in place of its own, and its driver cannot run what they compile."""
    names = closure("convkern[cuda12,demo]")
    assert not {"nvidia-cuda-nvrtc", "nvidia-cuda-runtime"} & names
