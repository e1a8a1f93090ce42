"""When and where work runs: streams, graphs, chains of dependent calls, and threads."""

from concurrent.futures import ThreadPoolExecutor
from math import sqrt

import numpy as np
import pytest

import convkern as ck
from convkern.runtime import driver
from tests import promise
from tests.candidates import is_fp16x3
from tests.gpu.algorithms import Candidates
from tests.gpu.holding import held
from tests.gpu.memory import copy, cupy, download, poison, synchronize, upload, uploaded
from tests.gpu.running import OnDevice, candidates_of, inputs_of
from tests.hard_cases import matmul
from tests.wide_cases import PLAIN

CHAIN = 12


@pytest.fixture
def stream():
    """CuPy's current stream for the test. It does not wait for the default stream."""
    synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield stream
        stream.synchronize()


def captured(stream, function, arguments):
    """The graph of a call, which is warmed up first."""
    function(**arguments)
    stream.synchronize()
    stream.begin_capture()
    try:
        function(**arguments)
    finally:
        graph = stream.end_capture()
    return graph


@pytest.mark.parametrize("name", PLAIN)
def test_a_warm_call_queues_on_the_current_stream_and_does_not_wait(name, stream):
    case = PLAIN[name]()
    arguments = uploaded(inputs_of(case))
    first = next(iter(arguments))
    values = upload(inputs_of(case)[first])
    for algorithm in [*candidates_of(case).variety(), None]:
        poison(arguments[first])
        case.function(**arguments, algorithm=algorithm)
        with held(stream.ptr):
            copy(values, arguments[first])
            result = case.function(**arguments, algorithm=algorithm)
        case.check_result(download(result), algorithm)
        del result  # The next call then finds its memory in the pool.


@pytest.mark.parametrize("name", PLAIN)
def test_a_graph_replays_on_changed_inputs(name, stream):
    case = PLAIN[name]()
    candidates, inputs = candidates_of(case), uploaded(inputs_of(case))
    algorithms = candidates.variety()
    assert any(candidates.program(algorithm).workspace_bytes for algorithm in algorithms)
    for algorithm in algorithms:
        placed = OnDevice(case)
        arrays = {each: placed.arguments[each] for each in case.arrays if each != "out"}
        for array in arrays.values():
            poison(array)
        graph = captured(stream, placed.call, {"algorithm": algorithm})
        for each, array in arrays.items():
            copy(inputs[each], array)
        # It would get any workspace that has gone back to the pool while the graph still uses it.
        bystander = upload(np.zeros(candidates.program(algorithm).workspace_bytes or 1, np.uint8))
        for _ in range(2):
            poison(placed.arguments["out"])
            graph.launch(stream)
            placed.check(algorithm)
        assert not bystander.get().any(), algorithm


def test_each_replay_decides_for_itself_whether_to_fall_back(stream):
    ordinary, shuffled = map(promise.convolution, (promise.ORDINARY, promise.SHUFFLED))
    arguments = uploaded(ordinary.arguments())
    out = arguments["out"] = cupy.ndarray((4, 32, 7, 8), np.float32)
    for algorithm in Candidates(ck.conv2d, arguments).one_of_each_family():
        graph = captured(stream, ck.conv2d, arguments | {"algorithm": algorithm})
        for trial in (ordinary, shuffled, ordinary):
            for name, array in trial.arrays.items():
                copy(upload(array), arguments[name])
            poison(out)
            stream.synchronize()
            before = driver.device(0).fallbacks()
            graph.launch(stream)
            trial.check(download(out), algorithm)
            fell_back = driver.device(0).fallbacks() > before
            assert fell_back == (trial is shuffled and is_fp16x3(algorithm)), (
                trial.name,
                algorithm,
            )


@pytest.mark.parametrize(
    ("name", "fed", "fixed"),
    [
        ("layer under auto", "x", "w"),
        ("layer in bfloat16", "x", "w"),
        ("product in float16", "a", "b"),
        ("product in float16", "b", "a"),
    ],
)
def test_a_chain_of_dependent_calls_needs_no_synchronisation(name, fed, fixed, stream):
    """Each call reads what the last one wrote, overwrites what it read, and reuses its workspace.

    The whole chain is queued before any of it runs, so that kernels do start ahead of their turn.
    """
    case = PLAIN[name]()
    inputs = inputs_of(case)
    weights = inputs[fixed]
    inputs[fixed] = (np.float32(weights) / sqrt(weights[0].size)).astype(weights.dtype)
    arguments = uploaded(inputs)
    buffers = [upload(inputs[fed]) for _ in range(2)]

    def queue(algorithms, after_each=lambda: None):
        copy(arguments[fed], buffers[0])
        poison(buffers[1])
        for i in range(CHAIN):
            links = {fed: buffers[i % 2], "out": buffers[1 - i % 2]}
            case.function(**arguments | links, algorithm=algorithms[i % len(algorithms)])
            after_each()

    variety = candidates_of(case).variety()
    for algorithms in [*([each] for each in variety), variety]:
        queue(algorithms, stream.synchronize)
        expected = download(buffers[0])
        assert 0.1 < np.float32(expected).std() < 10
        with held(stream.ptr):
            queue(algorithms)
        assert download(buffers[0]).tobytes() == expected.tobytes(), algorithms


def in_a_fresh_thread(function, **arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, **arguments).result()


@pytest.mark.parametrize("name", PLAIN)
def test_a_warm_call_runs_in_a_thread_that_has_not_used_cuda(name):
    case = PLAIN[name]()
    for algorithm in candidates_of(case).one_of_each_family():
        warm, placed = OnDevice(case), OnDevice(case)
        warm.call(algorithm=algorithm)
        in_a_fresh_thread(placed.call, algorithm=algorithm)
        placed.check(algorithm)


def test_a_first_call_runs_and_allocates_in_a_thread_that_has_not_used_cuda():
    case = matmul((51, 23), (23, 37))
    case.check_result(download(in_a_fresh_thread(ck.matmul, **uploaded(inputs_of(case)))))


def test_threads_on_streams_of_their_own_do_not_disturb_each_other():
    case = PLAIN["layer under auto"]()
    algorithms = candidates_of(case).variety()

    def work(_):
        with cupy.cuda.Stream(non_blocking=True):
            runs = [OnDevice(case) for _ in algorithms]
            for placed, algorithm in zip(runs, algorithms, strict=True):
                placed.call(algorithm=algorithm)
            for placed, algorithm in zip(runs, algorithms, strict=True):
                placed.check(algorithm)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
