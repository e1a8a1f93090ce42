"""Which device arrays are taken, what comes back, and what is refused."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from tests.cases import make_case, normal
from tests.gpu.memory import cupy, download, guarded_allocations, upload, uploaded
from tests.gpu.running import OnDevice, inputs_of
from tests.hard_cases import CHANNELS_LAST, conv2d, matmul
from tests.wide_cases import PLAIN


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnlyInterface:
    def __init__(self, array, read_only=False):
        self._array = array
        interface = array.__cuda_array_interface__
        self.__cuda_array_interface__ = interface | {"data": (array.data.ptr, read_only)}


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (OnlyDLPack, "layer under auto"),
        (OnlyDLPack, "layer in bfloat16"),
        (OnlyInterface, "layer under auto"),
        (OnlyInterface, "product in float16"),
    ],
)
def test_foreign_arrays_are_taken_with_no_copy(wrap, name):
    case = PLAIN[name]()
    placed = OnDevice(case)
    wrapped = {each: wrap(placed.arguments[each]) for each in case.arrays}
    with guarded_allocations() as sizes:
        assert placed.call(**wrapped) is wrapped["out"]
    placed.check()
    assert sum(sizes) == ck.plan(case.function, **placed.arguments).workspace_bytes

    result = placed.call(**wrapped | {"out": None})
    assert isinstance(result, cupy.ndarray)
    case.check_result(download(result))


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_channels_last_runs_with_no_copy_and_gives_channels_last(dtype):
    placements = dict.fromkeys("xw", CHANNELS_LAST)
    case = conv2d((4, 64, 14, 14), (64, 64, 3, 3), dtype, placements, padding=1)
    arguments = OnDevice(case).arguments | {"out": None}
    with guarded_allocations() as sizes:
        result = ck.conv2d(**arguments)
    assert result.transpose(0, 2, 3, 1).flags.c_contiguous
    assert sum(sizes) == result.nbytes + ck.plan(ck.conv2d, **arguments).workspace_bytes
    case.check_result(download(result))


@pytest.mark.parametrize("name", PLAIN)
def test_a_contiguous_input_gives_a_contiguous_cupy_array(name):
    case = PLAIN[name]()
    result = case.function(**uploaded(inputs_of(case)))
    assert isinstance(result, cupy.ndarray)
    assert result.flags.c_contiguous
    case.check_result(download(result))


def test_an_empty_batch_gives_an_empty_result():
    result = ck.conv2d(cupy.ndarray((0, 4, 8, 8), np.float32), upload(np.ones((6, 4, 3, 3), "f")))
    assert (type(result), result.shape, result.dtype) == (cupy.ndarray, (0, 6, 6, 6), np.float32)


@pytest.mark.parametrize(
    ("name", "overlapped"),
    [
        ("layer under auto", "x"),
        ("layer in bfloat16", "x"),
        ("product in float16", "a"),
        ("product in float16", "b"),
    ],
)
def test_out_may_be_an_input(name, overlapped):
    case = PLAIN[name]()
    arguments = uploaded(inputs_of(case))
    case.function(**arguments, out=upload(inputs_of(case)[overlapped]))  # The same call, warm.
    assert case.function(**arguments, out=arguments[overlapped]) is arguments[overlapped]
    case.check_result(download(arguments[overlapped]))


@pytest.mark.parametrize("overlapped", ["a", "b", "c"])
def test_out_may_overlap_part_of_an_input(overlapped):
    """It starts further on, and has more tiles than the GPU works on at once."""
    size, start = 1536, 4096
    shapes = {"a": (size, 24), "b": (24, size), "c": (size, size)}
    case = make_case(ck.sgemm, normal(0, **shapes))
    inputs = inputs_of(case)
    values = inputs[overlapped]
    memory = upload(np.resize(values, start + size * size))
    arguments = uploaded(inputs) | {overlapped: memory[: values.size].reshape(values.shape)}
    out = memory[start:].reshape(size, size)
    case.check_result(download(ck.sgemm(**arguments, out=out)))


def test_a_warm_call_notices_a_change_of_alignment():
    case = matmul((64, 32), (32, 64))
    inputs = inputs_of(case)
    for shift in (0, 1, 0):
        a = upload(np.pad(inputs["a"].ravel(), (shift, 0)))[shift:].reshape(64, 32)
        case.check_result(download(ck.matmul(a, upload(inputs["b"]))), shift)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a: {"x": download(a["x"])}, TypeError, "x is on the host.*w is on GPU 0"),
        (lambda a: {"w": download(a["w"])}, TypeError, "w is on the host"),
        (lambda a: {"bias": np.ones(64, np.float32)}, TypeError, "bias is on the host"),
        (lambda a: {"out": download(a["out"])}, TypeError, "out is on the host"),
        (lambda a: {"w": [1.0]}, TypeError, r"\bw\b.*list"),
        (lambda a: {"w": a["w"].view(np.int32)}, TypeError, r"\bw\b.*int32"),
        (lambda a: {"bias": upload(np.ones(64))}, TypeError, "bias.*float64"),
        (lambda a: {"out": a["out"][1:]}, ValueError, r"out.*\(3, 64, 14, 14\)"),
        (lambda a: {"out": OnlyInterface(a["out"], read_only=True)}, ValueError, "out.*read-only"),
        (
            lambda a: {"out": cupy.broadcast_to(a["out"][:1], a["out"].shape)},
            ValueError,
            "out.*overlap",
        ),
        (lambda a: {"stride": 0}, ValueError, "stride.*0"),
        (lambda a: {"stride": 1.0}, TypeError, r"stride.*1\.0"),
        (lambda a: {"dilation": 8}, ValueError, "dilation=8"),
        (lambda a: {"groups": 3}, ValueError, "groups=3"),
        (lambda a: {"activation": "tanh"}, ValueError, "activation.*tanh"),
        (lambda a: {"precision": "fast"}, ValueError, "precision.*fast"),
        (lambda a: {"algorithm": "fastest"}, TypeError, "algorithm.*fastest"),
    ],
)
def test_a_bad_argument_writes_nothing_even_once_warm(change, error, message):
    case = PLAIN["layer under auto"]()
    warm, placed = OnDevice(case), OnDevice(case)
    warm.call()
    changes = change(placed.arguments)
    with pytest.raises(error, match=message):
        placed.call(**changes)
    assert placed.is_untouched()
