"""Calls with seeded random epilogues, and NumPy's answers to them, for the emulator and the GPU.

All inputs are small multiples of a power of two. So `y` is exact in every math mode, and so is
every step of an epilogue that a comparison or a rounding follows.
"""

import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from ml_dtypes import bfloat16

import convkern as ck
from tests.cases import expected_of
from tests.guarded import DENSE, Guarded, Placement

F16, F32, F64, LAST = np.float16, np.float32, np.float64, {"layout": "NHWC"}
SAME, DGRAD = {"padding": 1}, ck.conv2d_grad_input
LAYERS = {
    "3x3": (ck.conv2d, bfloat16, dict(x=(3, 9, 14, 64), w=(80, 3, 3, 64)), LAST | SAME),
    "1x1": (ck.conv2d, F16, dict(x=(4, 8, 16, 128), w=(128, 1, 1, 128), bias=(128,)), LAST),
    "1x1, channels first": (ck.conv2d, bfloat16, dict(x=(2, 64, 12, 14), w=(72, 64, 1, 1)), {}),
    "float32": (ck.conv2d, F32, dict(x=(2, 24, 9, 11), w=(40, 24, 3, 3)), SAME),
    "many pixels": (ck.conv2d, F32, dict(x=(6, 32, 14, 14), w=(132, 32, 1, 1)), {}),
    "tf32": (
        ck.conv1d,
        F32,
        dict(x=(2, 99, 32), w=(36, 5, 32)),
        dict(layout="NWC", precision="tf32"),
    ),
    "winograd": (ck.conv2d, F32, dict(x=(2, 128, 5, 6), w=(128, 128, 3, 3)), SAME),
    "float64": (ck.conv3d, F64, dict(x=(6, 4, 5, 7), w=(21, 6, 2, 3, 3)), {}),
    "depthwise": (
        ck.conv2d,
        bfloat16,
        dict(x=(2, 9, 13, 32), w=(32, 3, 3, 1)),
        LAST | SAME | dict(groups=32),
    ),
    "groups": (ck.conv2d, F32, dict(x=(3, 6, 16, 16), w=(9, 2, 3, 3)), SAME | dict(groups=3)),
    "9x9": (ck.conv2d, F32, dict(x=(2, 3, 13, 20), w=(3, 1, 9, 9)), dict(padding=4, groups=3)),
    "7x7": (
        ck.conv2d,
        F16,
        dict(x=(2, 13, 18, 16), w=(16, 7, 7, 1)),
        LAST | dict(padding=3, groups=16),
    ),
    "7x7, channels first": (
        ck.conv2d,
        F16,
        dict(x=(2, 5, 13, 18), w=(5, 1, 7, 7)),
        dict(padding=3, groups=5),
    ),
    "one channel": (
        ck.conv1d,
        F16,
        dict(x=(2, 300, 1), w=(24, 10, 1)),
        dict(layout="NWC", stride=5),
    ),
    "strided dgrad": (
        DGRAD,
        bfloat16,
        dict(w=(64, 3, 3, 48), dy=(2, 6, 7, 64)),
        LAST | SAME | dict(x_shape=(2, 11, 14, 48), stride=2),
    ),
    "dgrad with gaps": (
        DGRAD,
        bfloat16,
        dict(w=(64, 1, 1, 32), dy=(2, 6, 7, 64)),
        LAST | dict(x_shape=(2, 11, 14, 32), stride=2),
    ),
    "dilated dgrad": (
        DGRAD,
        F32,
        dict(w=(5, 3, 2, 2), dy=(2, 5, 3, 4)),
        SAME | dict(x_shape=(2, 3, 16, 15), stride=(6, 4), dilation=(2, 3)),
    ),
    "depthwise dgrad": (
        DGRAD,
        F32,
        dict(w=(8, 1, 3, 3), dy=(2, 8, 6, 7)),
        SAME | dict(x_shape=(2, 8, 11, 14), stride=2, groups=8),
    ),
    "transposed": (
        ck.conv_transpose3d,
        F16,
        dict(x=(2, 32, 3, 4, 5), w=(32, 12, 2, 2, 2), bias=(12,)),
        dict(stride=2),
    ),
    "transposed float32": (
        ck.conv_transpose3d,
        F32,
        dict(x=(2, 32, 3, 8, 8), w=(32, 12, 2, 2, 2)),
        dict(stride=2),
    ),
    "product": (ck.matmul, bfloat16, dict(a=(3, 70, 512), b=(512, 136)), {}),
    "batched product": (ck.matmul, F32, dict(a=(2, 37, 300), b=(2, 300, 45)), {}),
    "product with a vector": (ck.matmul, F32, dict(a=(5, 37, 30), b=(30,)), {}),
}

EXACT = (
    lambda a, b: a + b,
    lambda a, b: a - 2 * b,
    lambda a, b: a * np.clip(b, -2, 2).round() + 0.5,
    lambda a, b: np.maximum(a, b),
    lambda a, b: np.minimum(abs(a), b),
    lambda a, b: np.where((a > b) & (b != 0), a, -b),
    lambda a, b: np.floor(a) * (b <= 0.25),
    lambda a, b: a.astype(bfloat16).astype(F32) - b,
    lambda a, b: a % 3 + b // 2,
)
LAST_STEPS = (
    lambda a: a,
    lambda a: a.astype(bfloat16),
    lambda a: a.astype(bfloat16),
    lambda a: np.maximum(a, 0).astype(F16),
    lambda a: a / (1 + np.exp(-a)),
    lambda a: np.tanh(a / 8).astype(bfloat16),
    lambda a: np.sqrt(a.astype(F64) ** 2 + 1),
    lambda a: a > 0,
    lambda a: np.clip(np.rint(a * 4), -128, 127).astype(np.int8),
    lambda a: a.astype(np.int32) & 6,
)
REDUCTIONS = (
    lambda a, axes: a.sum(axes),
    lambda a, axes: a.mean(axes),
    lambda a, axes: a.var(axes),
    lambda a, axes: np.var(a + 1000, axes, ddof=1, keepdims=True),
    lambda a, axes: (a > 0).sum(axes),
    lambda a, axes: (a * a).mean(axes, dtype=F64),
)


@dataclass(frozen=True)
class FusedCase:
    function: object
    arrays: dict
    settings: dict
    epilogue: object
    operands: tuple
    """Each is a number or `Guarded`."""
    outs: tuple
    expected: tuple

    def memories(self):
        every = (*self.arrays.values(), *self.operands, *self.outs)
        return {each: each.copy_of_memory() for each in every if isinstance(each, Guarded)}

    def arguments(self, memories=None, library=np):
        memories = memories or self.memories()

        def view(each):
            return each.view(memories[each], library) if isinstance(each, Guarded) else each

        arrays = {name: view(each) for name, each in self.arrays.items()}
        operands, outs = ((*map(view, each),) for each in (self.operands, self.outs))
        return arrays | self.settings | dict(epilogue=self.epilogue, operands=operands, out=outs)

    def check(self, memories, note=""):
        """Asserts that the results are right, and that no other byte has changed."""
        for each, memory in memories.items():
            is_intact = each in self.outs and each.guards_are_intact(memory)
            assert is_intact or np.array_equal(memory, each.memory), f"a stray write: {note}"
        for i, (out, expected) in enumerate(zip(self.outs, self.expected, strict=True)):
            assert_close(out.view(memories[out]), expected, f"result {i}: {note}")


def assert_close(result, expected, note=""):
    """Floats may be a few roundings off. NumPy's own sums are the less accurate ones."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), note
    if result.dtype.kind in "biu":
        return np.testing.assert_array_equal(result, expected, note)
    tolerance = max(
        float(ml_dtypes.finfo(result.dtype).eps), 2e-5 if result.itemsize == 4 else 1e-12
    )
    result, expected = result.astype(F64), expected.astype(F64)
    np.testing.assert_allclose(result, expected, tolerance, tolerance / 8, err_msg=note)


def dyadic(rng, shape, dtype):
    if np.dtype(dtype).kind in "biu":
        return rng.integers(0, 3, shape).astype(dtype)
    return (rng.integers(-2, 3, shape) / 2).astype(dtype)


def exact_layer(name, seed=0):
    """The function, its arrays and settings, its `y`, and the axes that a reduction takes."""
    function, dtype, shapes, settings = LAYERS[name]
    rng = np.random.default_rng(seed)
    arrays = {name: dyadic(rng, shape, dtype) for name, shape in shapes.items()}
    wide = {name: array.astype(F64) for name, array in arrays.items()}
    y = expected_of(function, wide, settings).astype(F64 if dtype is F64 else F32)
    is_last = function is ck.matmul or settings.get("layout", "").endswith("C")
    channel = y.ndim - 1 if is_last else y.ndim - len(shapes["w"]) + 1
    return function, arrays, settings, y, (*(i for i in range(y.ndim) if i != channel),)


def fused_case(name, epilogue, operands=(), placements=None):
    """`epilogue` takes the axes to reduce over before `y`. An operand is a number or `Guarded`."""
    function, arrays, settings, y, axes = exact_layer(name)

    def bound(*values):
        return epilogue(axes, *values)

    values = [each.view(each.memory) if isinstance(each, Guarded) else each for each in operands]
    with np.errstate(all="ignore"):
        expected = bound(y, *values)
    places = (*(placements or ()), *[DENSE] * len(expected))
    outs = (
        Guarded.unwritten(e.shape, e.dtype, place if e.shape == y.shape else DENSE)
        for e, place in zip(expected, places, strict=False)
    )
    guarded = {name: Guarded(array) for name, array in arrays.items()}
    return FusedCase(function, guarded, settings, bound, (*operands,), (*outs,), expected)


def random_case(name, seed, reduces=None):
    """Up to four operands of any shape, type and layout, and up to four results."""
    rng, numbers = random.Random(f"{name} {seed}"), np.random.default_rng(seed)
    *_, y, axes = exact_layer(name)

    def placement():
        odd = Placement(order=(*rng.sample(range(y.ndim), y.ndim),), shift=rng.choice((0, 1)))
        return rng.choice((DENSE, DENSE, DENSE, odd))

    def operand():
        spread = rng.choice(((), (), axes, axes, rng.sample(range(y.ndim), rng.randint(1, y.ndim))))
        shape = [1 if axis in spread else size for axis, size in enumerate(y.shape)]
        values = dyadic(numbers, shape, rng.choice((F32, bfloat16, bfloat16, F16, bool, np.uint8)))
        return Guarded(values, placement()) if rng.random() < 0.85 else rng.choice((2, -0.75))

    operands = [operand() for _ in range(rng.randint(0, 4))]
    steps = [(rng.choice(EXACT), rng.randrange(i + 1)) for i in range(len(operands))]
    reduces = rng.random() < 0.5 if reduces is None else reduces
    reductions = rng.choices(REDUCTIONS, k=rng.randint(1, 2) * reduces)
    stored = rng.choices(LAST_STEPS, k=rng.choice((1, 1, 2, 1 - reduces)))
    sources = [max(len(operands) - rng.choice((0, 0, 1)), 0) for _ in (*stored, *reductions)]

    def epilogue(axes, y, *operands):
        values = [y]
        for (step, source), operand in zip(steps, operands, strict=True):
            values.append(step(values[max(source, len(values) - 2)], operand * y.dtype.type(1)))
        picked = [values[source] for source in sources]
        reduced = (f(value, axes) for f, value in zip(reductions, picked[::-1], strict=False))
        return *(f(value) for f, value in zip(stored, picked, strict=False)), *reduced

    return fused_case(name, epilogue, operands, [placement() for _ in stored])


SERVED = {
    "Sm90Wgmma": ("3x3", "1x1", "product", "strided dgrad", "1x1, channels first"),
    "Sm80Mma": ("3x3", "1x1, channels first", "tf32", "dgrad with gaps", "float64"),
    "GatherGemm": ("float32", "strided dgrad", "transposed float32"),
    "Winograd": ("winograd",),
    "Simt": ("float64", "batched product", "dilated dgrad", "product with a vector"),
    "Direct": ("groups", "depthwise", "depthwise dgrad", "one channel"),
    "Staged": ("depthwise",),
    "StencilConv": ("9x9",),
    "Banded": ("7x7", "7x7, channels first"),
}
FAMILIES_AND_LAYERS = [(family, name) for family, names in SERVED.items() for name in names]
