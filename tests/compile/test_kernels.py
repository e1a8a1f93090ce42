"""The machine code of the kernels that real layers get."""

from dataclasses import fields
from functools import cache

import pytest

from convkern.arch.target import H100, TARGETS
from convkern.ir.dtype import DTYPES, DType
from convkern.ir.tensor import Tensor
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.jit.sass import disassemble, instruction_mix, main_loop
from convkern.kernels.prepass.cast import cast
from convkern.ops.conv.describe import fprop
from convkern.ops.conv.problem import Wgrad
from convkern.ops.matmul.describe import describe_matmul
from convkern.tuning import heuristic, sharing, shortlist
from convkern.tuning.options import Options
from tests.compile.hazards import overwritten_operands

NCHW, NHWC = (0, 1, 2, 3), (0, 2, 3, 1)


def layer(n, c, size, k, taps, stride=1, groups=1, order=NCHW, activation=None):
    """A function from a dtype to the problem. An activation comes with a bias."""

    def describe(dtype):
        x = Tensor.dense("x", dtype, (n, c, size, size), order)
        w = Tensor.dense("w", dtype, (k, c // groups, taps, taps), order)
        bias = activation and Tensor.dense("bias", dtype, (k,))
        settings = stride, taps // 2, 1, groups, "NCHW", activation
        return fprop(2, x, w, bias, None, None, *settings).problem

    return describe


def wgrad(forward):
    return Wgrad(**{f.name: getattr(forward, f.name) for f in fields(forward)})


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
    monkeypatch.setattr(sharing, "_records", {})


def sources(problem, target=H100, precision="ieee"):
    _, program = heuristic.choose(problem, target, Options(precision=precision))
    assert all(launch.shared_bytes <= target.block_shared_bytes for launch in program.launches)
    return {launch.name: render(launch).source for launch in program.launches}


def compiled(problem, target=H100, precision="ieee"):
    texts = sources(problem, target, precision)
    return dict(zip(texts, cubins(list(texts.values()), target.architecture), strict=True))


FMA_KERNELS = {"simt_gemm": TARGETS[80], "sm90_simt_gemm": H100}
"""Each with a GPU on which large problems get it."""


def of_the_mainloop(kernels):
    (name,) = FMA_KERNELS.keys() & kernels.keys()
    return kernels[name]


@cache
def wide_code(name, kernel):
    return disassemble(of_the_mainloop(compiled(WIDE[name](DType.FLOAT32), FMA_KERNELS[kernel])))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=lambda dtype: dtype.label)
@pytest.mark.parametrize("target", TARGETS.values(), ids=lambda target: target.architecture)
def test_every_type_compiles_for_every_gpu(target, dtype):
    """The problems take turns, so that each meets each type and most of the GPUs."""
    turn = list(TARGETS.values()).index(target) + list(DTYPES).index(dtype.label)
    problem = list(VARIED.values())[turn % len(VARIED)](dtype)
    kernels = compiled(problem, target, "auto")
    assert kernels
    assert all(cubin.image.startswith(b"\x7fELF") for cubin in kernels.values())


@pytest.mark.parametrize("name", WIDE | VARIED)
def test_float32_does_not_spill(name):
    kernels = compiled((WIDE | VARIED)[name](DType.FLOAT32))
    assert {kernel: c.spill_bytes for kernel, c in kernels.items()} == dict.fromkeys(kernels, 0)


@pytest.mark.parametrize("kernel", FMA_KERNELS)
@pytest.mark.parametrize("name", WIDE)
def test_the_main_loop_is_mostly_multiply_adds(name, kernel):
    mix = instruction_mix(main_loop(wide_code(name, kernel)))
    assert mix["FFMA"] / mix.total() >= 0.85, mix


@pytest.mark.parametrize("name", ["overfeat5", "sgemm"])
def test_specialized_consumers_issue_little_but_products_and_loads(name):
    mix = instruction_mix(main_loop(wide_code(name, "sm90_simt_gemm")))
    assert (mix["FFMA"], mix["LDS"]) == (1024, 48)
    assert mix.total() <= 1080, mix


@pytest.mark.parametrize("kernel", FMA_KERNELS)
@pytest.mark.parametrize("name", WIDE)
def test_shared_memory_is_read_128_bits_at_a_time(name, kernel):
    # ptxas pads with loads that never run.
    loop = main_loop(wide_code(name, kernel))
    loads = [i for i in loop if i.opcode == "LDS" and i.predicate != "!PT"]
    assert loads
    assert [load.text for load in loads if "128" not in load.modifiers] == []


@pytest.mark.parametrize("kernel", FMA_KERNELS)
def test_matrices_that_lie_along_the_tile_are_copied_128_bits_at_a_time(kernel):
    copies = [i for i in wide_code("sgemm tn", kernel) if i.opcode in ("LDG", "LDGSTS")]
    assert copies
    assert [copy.text for copy in copies if "128" not in copy.modifiers] == []


def test_a_convolution_reads_its_offsets_from_constant_memory():
    assert "__constant__" in of_the_mainloop(sources(WIDE["alexnet4"](DType.FLOAT32)))
    loop = main_loop(wide_code("alexnet4", "simt_gemm"))
    assert any("c[0x3]" in i.text for i in loop), "bank 3 holds the tables"


TENSOR_CORE_LAYERS = {
    "3x3 in bfloat16": (layer(128, 256, 14, 256, 3, order=NHWC), DType.BFLOAT16, "auto"),
    "strips, fused": (VARIED["3x3"], DType.FLOAT16, "auto"),
    "NCHW in bfloat16": (WIDE["alexnet2"], DType.BFLOAT16, "auto"),
    "stem in bfloat16": (VARIED["stem"], DType.BFLOAT16, "auto"),
    "tf32": (layer(128, 1024, 12, 1024, 3, order=NHWC), DType.FLOAT32, "tf32"),
    "auto": (WIDE["alexnet4"], DType.FLOAT32, "auto"),
    "sgemm under auto": (WIDE["sgemm"], DType.FLOAT32, "auto"),
    "product in bfloat16": (WIDE["sgemm tn"], DType.BFLOAT16, "auto"),
}


def mainloop(problem, target, precision):
    """The tensor-core kernel of the untuned choice."""
    kernels = compiled(problem, target, precision)
    own = "sm90_wgmma_gemm" if target.features.wgmma_lanes else "sm80_mma_gemm"
    return kernels.get("gather_gemm") or kernels[own]


@pytest.mark.parametrize("name", TENSOR_CORE_LAYERS)
def test_wgmma_neither_spills_nor_waits_for_each_product(name):
    describe, dtype, precision = TENSOR_CORE_LAYERS[name]
    cubin = mainloop(describe(dtype), H100, precision)
    assert cubin.spill_bytes == 0
    assert not overwritten_operands(disassemble(cubin))
    assert "serialized" not in cubin.log
    assert "ignored" not in cubin.log, "the warps must be able to trade registers"
    products = [i for i in disassemble(cubin) if i.opcode == "HGMMA"]
    ends_of_groups = [i for i in products if "gsb0" in i.text]
    assert 0 < 2 * len(ends_of_groups) <= len(products)


def check_mma_sync(problem, precision):
    """The guard of FP16x3 may spill, as it seldom runs. The loop may then reload a word or two."""
    cubin = mainloop(problem, TARGETS[80], precision)
    mix = instruction_mix(main_loop(disassemble(cubin)))
    has_guard = problem.dtype is DType.FLOAT32 and precision == "auto"
    assert cubin.spill_bytes <= 128 * has_guard
    assert mix["HMMA"] >= 16
    assert (mix["STL"], mix["LDL"] <= 2) == (0, True), mix


def test_the_mainloop_of_fp16x3_is_shown_without_its_fallback():
    cubin = mainloop(WIDE["alexnet4"](DType.FLOAT32), H100, "auto")
    mix = instruction_mix(main_loop(disassemble(cubin)))
    assert (mix["HGMMA"], mix["LDG"], mix["SHFL"]) == (12, 0, 0), mix


@pytest.mark.parametrize("name", TENSOR_CORE_LAYERS)
def test_mma_sync_does_not_spill(name):
    describe, dtype, precision = TENSOR_CORE_LAYERS[name]
    check_mma_sync(describe(dtype), precision)


FP64_LAYERS = {
    "product": WIDE["sgemm"](DType.FLOAT64),
    "fprop": layer(128, 64, 56, 64, 3)(DType.FLOAT64),
    "wgrad": wgrad(layer(128, 256, 14, 256, 3)(DType.FLOAT64)),
}


@pytest.mark.parametrize(("name", "capability"), [("product", 90), ("wgrad", 80), ("fprop", 100)])
def test_float64_runs_on_tensor_cores_and_does_not_spill(name, capability):
    target = TARGETS[capability]
    (cubin,) = cubins([sources(FP64_LAYERS[name], target)["sm80_mma_gemm"]], target.architecture)
    loop = main_loop(disassemble(cubin))
    shapes = [i.modifiers for i in loop if i.opcode == "DMMA"]
    assert cubin.spill_bytes == 0
    assert len(shapes) >= len(loop) / 5
    assert capability != 90 or all("16x8x4" in shape for shape in shapes)


@pytest.mark.parametrize("math", ["16bit", "tf32", "fp16x3"])
def test_a_weight_gradient_on_mma_sync_does_not_spill(math):
    dtype = DType.BFLOAT16 if math == "16bit" else DType.FLOAT32
    problem = wgrad(layer(128, 128, 28, 128, 3, order=NHWC)(dtype))
    precision = "tf32" if math == "tf32" else "auto"
    check_mma_sync(problem, precision)


@pytest.mark.parametrize(
    ("dtype", "precision"), [(DType.BFLOAT16, "auto"), (DType.FLOAT32, "ieee")]
)
@pytest.mark.parametrize(("size", "taps", "order"), [(8, 1, NHWC), (8, 8, NHWC), (8, 8, NCHW)])
def test_a_convolution_that_is_a_product_runs_as_matmul_does(size, taps, order, dtype, precision):
    x = Tensor.dense("x", dtype, (4096, 64, size, size), order)
    w = Tensor.dense("w", dtype, (512, 64, taps, taps), order)
    convolution = fprop(2, x, w, None, None, None, 1, 0, 1, 1, "NCHW", None).problem
    matmul = product(4096 * (size // taps) ** 2, 512, 64 * taps**2, order_b=(1, 0))(dtype)
    first, second = (compiled(each, H100, precision) for each in (convolution, matmul))
    assert list(first) == list(second)
    for name in first:
        assert instruction_mix(disassemble(first[name])) == instruction_mix(
            disassemble(second[name])
        )


BRIEF = layer(2, 64, 14, 64, 3, order=NHWC)
DEPTHWISE = layer(2, 32, 14, 32, 7, groups=32, order=NHWC)
EARLY = {
    "simt_gemm": BRIEF(DType.FLOAT32),
    "sm90_simt_gemm": WIDE["alexnet4"](DType.FLOAT32),
    "gather_gemm": WIDE["alexnet4"](DType.FLOAT32),
    "winograd_gemm": WIDE["alexnet4"](DType.FLOAT32),
    "sm80_mma_gemm": BRIEF(DType.BFLOAT16),
    "sm90_wgmma_gemm": WIDE["alexnet2"](DType.BFLOAT16),
    **{f"{name}_conv": DEPTHWISE(DType.BFLOAT16) for name in ("direct", "staged", "banded")},
    **{
        f"{name}_wgrad": wgrad(DEPTHWISE(DType.BFLOAT16)) for name in ("direct", "staged", "banded")
    },
}


@pytest.mark.parametrize("kernel", EARLY)
def test_a_kernel_that_starts_early_waits_before_it_touches_memory(kernel):
    """The compiler takes a read-only load for one that it may move anywhere."""
    ranked = shortlist.ranked_candidates(EARLY[kernel], H100, Options(precision="auto"))
    programs = (each.program for each in ranked)
    program = next(p for p in programs if any(e.pdl and e.name == kernel for e in p.launches))
    program += cast(DType.FLOAT32, DType.BFLOAT16, 1)
    texts = [render(launch).source for launch in program.launches if launch.pdl]
    has_prepass = kernel in ("gather_gemm", "winograd_gemm", "sm90_wgmma_gemm")
    assert len(texts) >= 2 + has_prepass
    for cubin in cubins(texts, H100.architecture):
        instructions = disassemble(cubin)
        assert not [i.text for i in instructions if i.opcode == "LDG" and "CONSTANT" in i.modifiers]
        opcodes = [i.opcode for i in instructions]
        assert not {"LDG", "STG", "LDGSTS", "UTMALDG"} & set(opcodes[: opcodes.index("ACQBULK")])


def test_only_short_kernels_get_a_cluster_reduction():
    problems = layer(1, 256, 14, 256, 3), product(1024, 1024, 1024)
    chosen = (
        heuristic.choose(each(DType.FLOAT32), H100, Options(precision="ieee")) for each in problems
    )
    assert [algorithm.cluster_reduction for algorithm, _ in chosen] == [True, False]
