"""Fills the disk cache from all cores. They are processes, as planning holds the interpreter."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context

from convkern.arch.target import Target
from convkern.ir.program import Program
from convkern.jit.cache import cubins, usable_cpus
from convkern.jit.compiler import CompileError
from convkern.jit.render import render
from convkern.tuning import sharing

Planner = Callable[[Target], Iterable[Program]]
"""Gives the programs that a row will run. It goes to another process, so it must pickle."""


def process_pool() -> Executor:
    return ProcessPoolExecutor(usable_cpus(), get_context("spawn"))  # CUDA cannot be forked.


def precompile(planners: Iterable[Planner], target: Target, pool: Executor) -> int:
    """Compiles each kernel once, and counts them. What fails will fail again in its own row."""
    planned = pool.map(partial(sources_of, target=target), planners)
    sources = sorted({source for each in planned for source in each}, key=len, reverse=True)
    list(pool.map(partial(compile_source, architecture=target.architecture), sources))
    return len(sources)


def sources_of(planner: Planner, target: Target) -> set[str]:
    forget_sizes()
    sources: set[str] = set()
    with suppress(Exception):
        for program in planner(target):
            sources.update(render(launch).source for launch in program.launches)
    return sources


def forget_sizes() -> None:
    """Makes the next calls get the kernels that they would in a new process.

    Earlier sizes decide whether a kernel is shared, so a row would depend on those before it.
    """
    sharing._records.clear()


def compile_source(source: str, architecture: str) -> None:
    with suppress(CompileError):
        cubins([source], architecture)
