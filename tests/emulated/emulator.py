"""Runs the library's kernels on the CPU, from the source and the argument bytes that a GPU gets.

The machine is stricter than a GPU, so that what goes wrong there now and then goes wrong here
every time. Memory starts as NaN, each access is checked, asynchronous copies land as late as they
may, and threads and blocks take their turns in a shuffled order.
"""

import ctypes
import re
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from convkern.arch.target import H100
from convkern.ir.expression import scalar_name
from convkern.ir.plan import WORKSPACE_ALIGNMENT
from convkern.jit.render import lower, render
from convkern.ops.fusion import traced
from convkern.ops.public import call_of
from convkern.runtime.arguments import ArgumentPacker
from tests.candidates import candidates, options_of, picked, program_of
from tests.emulated import build, tensor_maps
from tests.guarded import garbage

SMALL = replace(H100, name="a small H100", multiprocessors=2)
"""So few multiprocessors that a small problem has both whole tiles and split ones."""

MOST_THREADS = 1024
MOST_CLUSTER_BLOCKS = 8
MOST_ARGUMENT_BYTES = 4096


class KernelError(Exception):
    """A kernel or its launch broke a rule of the GPU."""


class _Region(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("first", ctypes.c_size_t),
        ("end", ctypes.c_size_t),
        ("writable", ctypes.c_bool),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_char_p),
        ("regions", ctypes.POINTER(_Region)),
        ("region_count", ctypes.c_uint),
        ("blocks", ctypes.c_uint),
        ("threads", ctypes.c_uint),
        ("cluster", ctypes.c_uint),
        ("shared_bytes", ctypes.c_uint),
        ("seed", ctypes.c_uint),
    )


def emulate(function, /, *args, target=H100, pick=None, size_class=None, seed=0, **kwargs):
    """What `function(*args, **kwargs)` gives on the target, for NumPy arrays.

    Args:
        pick: An algorithm, a seed that picks a candidate, or None for the cost model's favourite.
        size_class: The index of the size class whose kernels are to run, or None for exact sizes.
        seed: It shuffles the order of the threads and blocks.
    """
    call = traced(call_of(function, *args, **kwargs))
    description = call.describe()
    problem = description.problem
    algorithm = picked(candidates(problem, target, options_of(call)), pick, problem, target)
    program = program_of(algorithm, problem, target, size_class)
    if any(launch.shared_bytes > target.block_shared_bytes for launch in program.launches):
        raise KernelError(f"{algorithm} needs more shared memory than {target.name} has")

    arrays = {name: array for name, (_, array) in call.given().items()}
    results = [tensor.name for tensor in description.results]
    if call.out is None:
        arrays |= {each.name: _allocate(each) for each in description.results}
    try:
        run(program, arrays, scalars_of(call), seed=seed, writable=results)
    except KernelError as error:
        error.add_note(f"The algorithm is {algorithm}.")
        raise
    return description.bundle([*map(arrays.get, results)])


def scalars_of(call):
    return {scalar_name(i): value for i, value in enumerate(call.scalars)}


def check(case, **how):
    """Emulates a case, with the keywords of `emulate`, and asserts its result.

    Kernels that are shared among sizes must also give the bits of those that are not.
    """
    memories = case.memories()
    emulate(case.function, **case.arguments(memories), **how)
    case.check(memories, note=how)
    if how.get("size_class") is not None:
        own = case.memories()
        emulate(case.function, **case.arguments(own), **how | {"size_class": None})
        assert np.array_equal(own[case.output], memories[case.output]), f"{case} {how}"


def run(program, arrays, scalars=None, *, seed=0, writable=("out",)):
    """Runs a program on NumPy arrays, of which it may write only the `writable`."""
    run_plan(lower(program), arrays, scalars, seed=seed, writable=writable)


def run_plan(plan, arrays, scalars=None, *, seed=0, writable=("out",)):
    """Each buffer is an allocation of its own, so that a kernel that overruns one is caught."""
    for name, place in plan.buffers.items():
        arrays = arrays | {name: garbage(len(place), WORKSPACE_ALIGNMENT)}
    values = {name: array.ctypes.data for name, array in arrays.items()} | (scalars or {})
    for kernel in plan.kernels:
        regions = [
            _region(name, arrays[name], writable=name in writable or name in plan.buffers)
            for name in (*kernel.arrays, *(each.array for each in kernel.maps))
        ]
        packer = ArgumentPacker(kernel, list(values), tensor_maps.encoder)
        _run_launch(kernel, packer.pack(list(values.values())), regions, seed)


def variable(kernel, name, kind=ctypes.c_uint64):
    """A `__device__` variable of a kernel. Its `value` lasts from one run to the next."""
    return kind.in_dll(build.kernel(kernel.source, kernel.name), name)


def fallback_counter(function, arguments, target, pick, size_class=None):
    """That of an algorithm's mainloop, set to 0."""
    problem = call_of(function, **arguments).describe().problem
    launches = program_of(pick, problem, target, size_class).launches
    (mainloop,) = (launch for launch in launches if launch.work)
    counter = variable(render(mainloop), "fallbacks")
    counter.value = 0
    return counter


def check_with_no_fallback(case, target, pick, size_class=None):
    """One would hide a stage that is not written, as that holds NaN. Non-finite cases may."""
    counts = pick.math == "fp16x3" and np.isfinite(case.expected).all()
    counter = counts and fallback_counter(case.function, case.arguments(), target, pick, size_class)
    check(case, target=target, pick=pick, size_class=size_class)
    assert not counts or counter.value == 0, pick


def _run_launch(launch, arguments, regions, seed):
    kernel = build.kernel(launch.source, launch.name)
    needed = ctypes.c_uint.in_dll(kernel, "argument_bytes").value
    if needed > min(len(arguments), MOST_ARGUMENT_BYTES):
        raise KernelError(f"{launch.name} takes {needed} bytes and is given {len(arguments)}")
    if not (0 < launch.blocks < 2**31 and 0 < launch.threads <= MOST_THREADS):
        raise KernelError(f"{launch.name} has {launch.blocks} blocks of {launch.threads} threads")
    if not 0 < launch.cluster <= MOST_CLUSTER_BLOCKS or launch.blocks % launch.cluster:
        raise KernelError(f"{launch.name} has {launch.blocks} blocks, {launch.cluster} a cluster")
    if launch.pdl and not re.search(r"pdl_sync\(\)(?! {)", launch.source):
        raise KernelError(f"{launch.name} may start early, and never waits")
    wanted = _Launch(
        ctypes.cast(kernel.enter, ctypes.c_void_p),
        arguments,
        (_Region * len(regions))(*regions),
        len(regions),
        launch.blocks,
        launch.threads,
        launch.cluster,
        launch.shared_bytes,
        seed,
    )
    run_launch = build.machine().run_launch
    run_launch.restype = ctypes.c_char_p
    if message := run_launch(ctypes.byref(wanted)):
        raise KernelError(f"{launch.name}, {message.decode()}")


def _region(name, array, writable):
    first, end = byte_bounds(array) if array.size else (0, 0)
    return _Region(name.encode(), first, end, writable)


def _allocate(tensor):
    dtype = tensor.dtype.numpy
    strides = [stride * dtype.itemsize for stride in tensor.strides] if tensor.size else None
    return np.ndarray(tensor.shape, dtype, garbage(tensor.nbytes), strides=strides)
