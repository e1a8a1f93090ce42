"""The oldest NVRTC that we allow and the newest, whose environments `make test` sets up."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from convkern.arch.target import H100
from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.jit.compiler import compile_cubin
from convkern.jit.render import render
from convkern.ops.conv.describe import bias_grad
from convkern.ops.conv.problem import Wgrad
from convkern.ops.softmax.describe import describe_softmax_grad
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests.compile.test_kernels import NHWC, layer, product
from tests.compile.test_linalg import eigh, qr

CHECKOUT = Path(__file__).parents[2]
FLOAT32, BFLOAT16 = DType.FLOAT32, DType.BFLOAT16
COMPILE = """
import sys
from convkern.jit.compiler import compile_cubin
print(compile_cubin(sys.stdin.read(), sys.argv[1]).log)
"""


def weight_gradient(forward):
    return Wgrad(**{f.name: getattr(forward, f.name) for f in fields(forward)})


def bias_gradient(*shape):
    return bias_grad(2, Tensor.dense("dy", FLOAT32, shape), None, "NCHW").problem


def softmax(*shape):
    return describe_softmax_grad(Tensor.dense("x", FLOAT32, shape), None, None, 1, False).problem


dense = layer(128, 256, 14, 256, 3, order=NHWC)
depthwise = layer(128, 96, 56, 96, 3, groups=96)
depthwise_nhwc = layer(128, 96, 56, 96, 3, groups=96, order=NHWC)

KERNELS = {
    "wgmma": ("sm90_wgmma_gemm", dense(BFLOAT16)),
    "wgmma, split float32": ("gather_gemm", product(4096, 4096, 4096)(FLOAT32)),
    "winograd": ("winograd_gemm", dense(FLOAT32)),
    "wgmma, weight gradient": ("sm90_wgmma_gemm", weight_gradient(dense(BFLOAT16))),
    "mma": ("sm80_mma_gemm", dense(BFLOAT16)),
    "fma": ("simt_gemm", dense(DType.FLOAT64)),
    "fma, specialized": ("sm90_simt_gemm", product(4096, 4096, 4096)(FLOAT32)),
    "direct_conv": ("direct_conv", depthwise(FLOAT32)),
    "direct_wgrad": ("direct_wgrad", weight_gradient(depthwise(FLOAT32))),
    "staged_conv": ("staged_conv", depthwise_nhwc(BFLOAT16)),
    "staged_wgrad": ("staged_wgrad", weight_gradient(depthwise_nhwc(BFLOAT16))),
    "reduce": ("reduce", bias_gradient(128, 64, 56, 56)),
    "held": ("held", softmax(4096, 131_072)),
    "streamed": ("streamed", softmax(4, 4_000_000)),
    "tridiagonal": ("eigh", eigh(5000, 16)),
    "householder": ("qr", qr(5000, 16, 16)),
}


def run(version, *arguments, source=""):
    python = Path(sys.prefix, f"nvrtc-{version}", "bin", "python")
    if not python.exists():
        pytest.skip(f"the {version} NVRTC is not installed")
    command = [python, "-c", *arguments]
    return subprocess.run(command, cwd=CHECKOUT, input=source, capture_output=True, text=True)


def best_launch(name, problem):
    """A kernel of this name, from the best candidate that has one."""
    candidates = heuristic.candidates(problem, H100, Options(precision="auto"))
    candidates.sort(key=lambda algorithm: algorithm.estimate(problem, H100))
    launches = (launch for each in candidates for launch in each.build(problem, H100).launches)
    return next(launch for launch in launches if launch.name == name)


@pytest.mark.parametrize("version", ["oldest", "newest"])
@pytest.mark.parametrize("family", KERNELS)
def test_each_family_compiles_with_no_serialised_wgmma(family, version):
    source = render(best_launch(*KERNELS[family])).source
    result = run(version, COMPILE, H100.architecture, source=source)
    assert result.returncode == 0, result.stderr
    assert "registers" in result.stdout
    assert "serialized" not in result.stdout
    assert "ignored" not in result.stdout, "the warps must be able to trade registers"


def test_the_oldest_is_the_oldest_that_we_allow():
    (allowed,) = re.findall(r'nvrtc-cu12>=(.*?)"', (CHECKOUT / "pyproject.toml").read_text())
    script = "from convkern.jit import compiler; print(compiler._library_version())"
    assert run("oldest", script).stdout.strip() == allowed


@pytest.mark.parametrize(
    ("architecture", "needed"), [("sm_100", "12.8"), ("sm_121", "12.9"), ("sm_110", "13.0")]
)
def test_an_nvrtc_too_old_for_the_gpu_says_which_is_needed(architecture, needed):
    errors = run("oldest", COMPILE, architecture).stderr
    assert f"{architecture} needs NVRTC {needed} or later, but this is NVRTC 12.4" in errors


def test_a_gpu_of_the_future_needs_a_later_nvrtc():
    with pytest.raises(ImportError, match="sm_990 needs a later NVRTC"):
        compile_cubin("", "sm_990")
