"""Arrays whose library knows nothing of our stream: their lifetime, order and write protection."""

import ctypes
import time
import weakref

import numpy as np
import pytest

import convkern as ck
from convkern.runtime import driver, timer
from convkern.runtime.libraries.foreign import _VersionedTensor
from tests.gpu.holding import held
from tests.gpu.memory import cupy, download, poison, synchronize, upload
from tests.gpu.test_arrays import OnlyDLPack, OnlyInterface

VALUES = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)


class ReadOnlyDLPack(OnlyDLPack):
    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer_of = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
        _VersionedTensor.from_address(pointer_of(capsule, b"dltensor_versioned")).flags |= 1
        return capsule


@pytest.fixture
def eye():
    """A product with it has been made once, so that none waits for a kernel to load."""
    eye = upload(np.eye(64, dtype=np.float32))
    ck.matmul(upload(VALUES), eye)
    synchronize()
    return eye


def watched(wrap):
    """A foreign array, and a weak reference to what holds its memory."""
    owner = upload(VALUES)
    synchronize()
    memory = cupy.cuda.UnownedMemory(owner.data.ptr, owner.nbytes, owner)
    return wrap(cupy.ndarray(owner.shape, owner.dtype, cupy.cuda.MemoryPointer(memory, 0))), (
        weakref.ref(owner)
    )


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyInterface])
def test_a_temporary_lives_until_the_kernels_have_run_and_no_longer(wrap, planned, eye):
    temporary, owner = watched(wrap)
    function = ck.plan(ck.matmul, temporary, eye) if planned else ck.matmul
    with cupy.cuda.Stream(non_blocking=True) as stream, held(stream.ptr):
        result = function(temporary, eye)
        del temporary
        time.sleep(0.05)
        assert owner() is not None
    np.testing.assert_array_equal(download(result), VALUES)
    deadline = time.monotonic() + 10
    while owner() is not None:
        assert time.monotonic() < deadline, "the array is never given back"
        time.sleep(0.01)


def test_a_temporary_of_jax_is_not_reused_while_we_read_it(eye, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    values = pytest.importorskip("jax.numpy").asarray(VALUES)
    ck.matmul(values * 2, eye), (values * 0).block_until_ready()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # A host function would hold up XLA's own, so a kernel keeps the stream busy.
        timer._delay(driver.device(0)).launch([1.0], stream.ptr)
        result = ck.matmul(values * 2, eye)
        for _ in range(4):
            (values * 0).block_until_ready()
        stream.synchronize()
    np.testing.assert_array_equal(download(result), 2 * VALUES)


class InterfaceAndDLPack(OnlyInterface):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("kind", [OnlyInterface, InterfaceAndDLPack])
@pytest.mark.parametrize("role", ["a", "out"])
def test_the_stream_of_an_interface_waits_for_our_kernels(role, kind, eye):
    arrays = {"a": upload(VALUES), "out": upload(0 * VALUES)}
    producer, seen = cupy.cuda.Stream(non_blocking=True), upload(0 * VALUES)
    foreign = kind(arrays[role])
    foreign.__cuda_array_interface__["stream"] = producer.ptr
    ck.matmul(arrays["a"], eye, out=seen.copy())
    with cupy.cuda.Stream(non_blocking=True) as stream, held(stream.ptr):
        ck.matmul(b=eye, **arrays | {role: foreign})
        with producer:
            poison(arrays["a"])
            seen.data.copy_from_device_async(arrays["out"].data, seen.nbytes, producer)
    producer.synchronize()
    np.testing.assert_array_equal(download(seen), VALUES)


def test_a_call_on_foreign_arrays_can_be_captured(eye):
    a, out = upload(VALUES), upload(0 * VALUES)
    ck.matmul(a, eye, out=upload(VALUES))
    synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        foreign = OnlyInterface(a)
        stream.begin_capture()
        ck.matmul(foreign, eye, out=out)
        stream.end_capture().launch(stream)
        stream.synchronize()
    np.testing.assert_array_equal(download(out), VALUES)


def test_dlpack_that_is_marked_read_only_is_read_and_never_written(eye):
    out = upload(0 * VALUES)
    with pytest.raises(ValueError, match="out is a read-only ReadOnlyDLPack"):
        ck.matmul(upload(VALUES), eye, out=ReadOnlyDLPack(out))
    assert not download(out).any()
    np.testing.assert_array_equal(download(ck.matmul(ReadOnlyDLPack(upload(VALUES)), eye)), VALUES)
