"""The machine code of the kernels that real layers get."""

from functools import cache

import pytest

from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.jit.sass import disassemble, instruction_mix, main_loop
from convkern.ops.describe_convolution import describe_conv2d
from convkern.ops.describe_product import describe_matmul
from convkern.problems.dtypes import DType
from convkern.problems.target import H100, TARGETS
from convkern.problems.tensor import Tensor
from convkern.selection import heuristic, sharing
from convkern.selection.options import Options

NCHW, NHWC = (0, 1, 2, 3), (0, 2, 3, 1)


def layer(n, c, size, k, taps, stride=1, groups=1, order=NCHW, activation=None):
    """A function from a dtype to the problem. An activation comes with a bias."""

    def describe(dtype):
        x = Tensor.dense("x", dtype, (n, c, size, size), order)
        w = Tensor.dense("w", dtype, (k, c // groups, taps, taps), order)
        bias = activation and Tensor.dense("bias", dtype, (k,))
        settings = stride, taps // 2, 1, groups, "NCHW", activation
        return describe_conv2d(x, w, bias, None, None, *settings).problem

    return describe


def product(m, n, k, order_a=(0, 1), order_b=(0, 1)):
    def describe(dtype):
        a, b = Tensor.dense("a", dtype, (m, k), order_a), Tensor.dense("b", dtype, (k, n), order_b)
        return describe_matmul(a, b, None).problem

    return describe


WIDE = {
    "alexnet2": layer(128, 64, 27, 192, 5),
    "alexnet4": layer(128, 384, 13, 256, 3),
    "overfeat5": layer(128, 1024, 12, 1024, 3),
    "sgemm": product(4096, 4096, 4096),
    "sgemm nt": product(4096, 4096, 4096, order_b=(1, 0)),
    "sgemm tn": product(4096, 4096, 4096, order_a=(1, 0)),
}
VARIED = {
    "stem": layer(128, 3, 224, 64, 7, stride=2, activation="relu"),
    "3x3": layer(8, 320, 64, 320, 3, order=NHWC, activation="silu"),
    "1x1": layer(128, 256, 56, 64, 1, activation="gelu"),
    "grouped": layer(128, 128, 56, 128, 3, groups=32),
    "ragged product": product(4097, 4095, 4099),
}


@pytest.fixture(autouse=True)
def _no_sizes_seen(monkeypatch):
    """Whether a layer gets kernels of its own depends on the layers that came before."""
    monkeypatch.setattr(sharing, "_members", {})


def sources(problem, target=H100, precision="ieee"):
    _, program = heuristic.choose(problem, target, Options(precision=precision))
    assert all(launch.shared_bytes <= target.block_shared_bytes for launch in program.launches)
    return {launch.name: render(launch).text for launch in program.launches}


def compiled(problem, target=H100, precision="ieee"):
    texts = sources(problem, target, precision)
    return dict(zip(texts, cubins(list(texts.values()), target.architecture), strict=True))


@cache
def wide_loop(name):
    return main_loop(disassemble(compiled(WIDE[name](DType.FLOAT32))["fma_core"]))


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.label)
@pytest.mark.parametrize("target", TARGETS.values(), ids=lambda target: target.architecture)
def test_every_type_compiles_for_every_gpu(target, dtype):
    """The problems take turns, so that each meets each type and most of the GPUs."""
    turn = list(TARGETS.values()).index(target) + list(DType).index(dtype)
    problem = list(VARIED.values())[turn % len(VARIED)](dtype)
    kernels = compiled(problem, target, "auto")
    assert kernels
    assert all(cubin.image.startswith(b"\x7fELF") for cubin in kernels.values())


@pytest.mark.parametrize("name", WIDE | VARIED)
def test_float32_does_not_spill(name):
    kernels = compiled((WIDE | VARIED)[name](DType.FLOAT32))
    assert {kernel: c.spill_bytes for kernel, c in kernels.items()} == dict.fromkeys(kernels, 0)


@pytest.mark.parametrize("name", WIDE)
def test_the_main_loop_is_mostly_multiply_adds(name):
    mix = instruction_mix(wide_loop(name))
    assert mix["FFMA"] / mix.total() >= 0.85, mix


@pytest.mark.parametrize("name", WIDE)
def test_shared_memory_is_read_128_bits_at_a_time(name):
    # ptxas pads with loads that never run.
    loads = [i for i in wide_loop(name) if i.opcode == "LDS" and i.predicate != "!PT"]
    assert loads
    assert [load.text for load in loads if "128" not in load.modifiers] == []


def test_matrices_that_lie_along_the_tile_are_copied_128_bits_at_a_time():
    copies = [i for i in wide_loop("sgemm tn") if i.opcode in ("LDG", "LDGSTS")]
    assert copies
    assert [copy.text for copy in copies if "128" not in copy.modifiers] == []


def test_a_convolution_reads_its_offsets_from_constant_memory():
    assert "__constant__" in sources(WIDE["alexnet4"](DType.FLOAT32))["fma_core"]
    assert any("c[0x3]" in i.text for i in wide_loop("alexnet4")), "bank 3 holds the tables"


def test_one_layer_at_200_sizes_has_at_most_10_kernels():
    sizes = [(1 + 7 * i % 32, 8 + i) for i in range(200)]
    problems = (layer(images, 64, size, 64, 3)(DType.FLOAT32) for images, size in sizes)
    distinct = {text for problem in problems for text in sources(problem, H100, "auto").values()}
    assert len(distinct) <= 10
