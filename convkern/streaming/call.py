"""`map_chunks`, as far as it runs in the caller's thread."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context

from convkern.ops.arguments import choice, flag
from convkern.runtime.libraries import Array
from convkern.streaming import arguments, pipeline
from convkern.streaming.devices import Processor
from convkern.streaming.job import Job
from convkern.streaming.overlap import overlaps
from convkern.streaming.pieces import HostArray
from convkern.streaming.progress import progress_bar
from convkern.streaming.results import Joined, Summed
from convkern.tuning.options import current_options

POLL_SECONDS = 0.1


def map_chunks(
    fn: Callable[..., Array],
    x: HostArray | tuple[HostArray, ...],
    *,
    axis: int = 0,
    devices: Iterable[int | str] | int | str | None = None,
    memory_limit: int | None = None,
    reduce: str | None = None,
    out: HostArray | tuple[HostArray, ...] | None = None,
    progress: bool | None = None,
) -> Array:
    """Applies a function of device arrays to pieces of a host array, and joins or adds the results.

    Args:
        fn: Takes a copy of a piece of each array of `x`, and returns an array or a tuple of them.
            It must treat the slices independently. It runs in other threads, under the caller's
            options, and is called again on half of a piece for which it raises `MemoryError`.
        x: A NumPy array, a memory map, or a tuple of them with one length along `axis`.
        axis: Where `x` is cut and the results are joined.
        devices: GPU numbers or "cpu". By default the current GPU, or the CPU if there is none.
        memory_limit: The bytes that the pieces, and all that `fn` allocates through CuPy, may take
            on each device.
        reduce: "sum" adds the pieces' results in their order, where None joins them.
        out: Where to put the result. It may be a memory map, or `x` itself.
        progress: Whether to show a bar. By default, long work shows one on a terminal.

    An exception that ends the work gets the attribute `slices_done`: so many of the first slices
    are complete. Where joined results overwrite `x`, all the other slices are untouched.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function, not {fn!r}")
    inputs = arguments.host_arrays("x", x)
    cut = arguments.parse_cut(inputs, axis)
    limit = arguments.parse_limit(memory_limit, cut)
    summed = reduce is not None and choice("reduce", reduce, ["sum"])
    shown = None if progress is None else flag("progress", progress)
    outputs = arguments.parse_out(out)
    if not summed:
        arguments.check_joined(outputs, inputs, cut)
    in_place = not summed and any(
        overlaps(target, source) for target in outputs.values() for source in inputs.values()
    )
    chosen = arguments.parse_devices(devices)

    results = (Summed if summed else Joined)(cut, out, outputs)
    job = Job(fn, [*inputs.values()], cut, results, current_options(), in_place)
    try:
        _supervise(job, chosen, limit, shown)
        return results.whole()
    except BaseException as error:
        job.halt()
        vars(error)["slices_done"] = job.finished
        error.add_note(f"map_chunks has {job.outcome()}")
        raise


def _supervise(job: Job, devices: list[Processor], limit: int | None, shown: bool | None) -> None:
    """Runs the job in another thread, so that Ctrl-C can land in no copy and in no clean-up."""
    with progress_bar(job.cut.length, shown) as report, ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()  # An interrupt while a thread starts would leave it unjoined.
        try:
            work = thread.submit(copy_context().run, pipeline.run, job, devices, limit)
            while wait([work], POLL_SECONDS).not_done:
                report(job.finished)
        except BaseException as interrupt:
            job.stop()
            if piece := job.earliest():
                interrupt.add_note(f"map_chunks was stopped at {job.cut.name(piece)}")
            raise
        work.result()
        report(job.finished)
