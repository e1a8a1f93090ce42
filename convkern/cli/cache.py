"""`convkern cache`: show or empty the stores of compiled kernels and of tuning records."""

import argparse
from collections.abc import Callable
from contextlib import suppress

from convkern.jit.cache import KERNELS, cache_info, clear_kernels
from convkern.jit.storage import Store
from convkern.jit.trust import weak_link
from convkern.profiler.output.records import printable
from convkern.tuning import records
from convkern.tuning.records import RECORDS, Subject


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "cache",
        help="show or clear the compiled kernels and the tuning records",
        description="Show the cache of kernels and tuning records. CONVKERN_CACHE_DIR moves it.",
    )
    parser.add_argument("--records", action="store_true", help="list the tuning records")
    parser.add_argument("--clear", action="store_true", help="remove the compiled kernels")
    parser.add_argument("--clear-records", action="store_true", help="remove the tuning records")


def run(arguments: argparse.Namespace) -> int:
    if arguments.records:
        _list_records()
    if arguments.clear:
        _clear(KERNELS, clear_kernels, "kernel")
    if arguments.clear_records:
        _clear(RECORDS, RECORDS.clear, "tuning record")
    if not (arguments.records or arguments.clear or arguments.clear_records):
        _show()
    return 0


def _show() -> None:
    info = cache_info()
    print(f"Folder   {info.directory}")
    print(f"Kernels  {len(KERNELS.entries())}")
    print(f"Size     {_size(info.bytes)}")
    print(f"Records  {len(RECORDS.entries())}")
    with suppress(OSError):  # There is no folder yet.
        if weak := weak_link(KERNELS.folder if KERNELS.folder.exists() else info.directory):
            print(f"Kernels are neither loaded nor stored, as another user can change {weak}")


def _list_records() -> None:
    for subject, winners in records.stored():
        if title := _title(subject):
            print(printable(title))
            for winner in winners:
                limit = f"workspace limit {_size(winner.workspace_limit)}"
                print(f"  {winner.seconds * 1e3:.4f} ms  {printable(winner.algorithm)}  {limit}")


def _title(subject: Subject) -> str | None:
    """A record's heading, or None for a subject that describes no call."""
    match subject:
        case {
            "problem": {"kind": str(kind), **parts},
            "precision": str() | None as precision,
            "gpu": {"name": str(gpu)},
            "compiler": str(compiler),
        } if tensors := [*filter(None, map(_tensor, parts.values()))]:
            dtypes, shapes = zip(*tensors, strict=True)
            words = f"{dtypes[0]} {kind}", *shapes, precision, gpu, compiler
            return ", ".join(filter(None, words))
    return None


def _tensor(part: object) -> tuple[str, str] | None:
    """The dtype of a stored tensor, and its name with its shape. None for anything else."""
    match part:
        case {"name": str(name), "dtype": str(dtype), "shape": list(shape)}:
            if all(isinstance(size, int) for size in shape):
                return dtype, f"{name} {'x'.join(map(str, shape))}"
    return None


def _clear(store: Store, clear: Callable[[], int], noun: str) -> None:
    stored = {entry.path for entry in store.entries()}
    print(f"Removed {_counted(clear(), noun)} from {store.folder}")
    if left := stored & {entry.path for entry in store.entries()}:
        raise OSError(f"could not remove {_counted(len(left), noun)}: is {store.folder} read-only?")


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _size(count: int) -> str:
    return f"{count / 2**10:.1f} KiB" if count < 2**20 else f"{count / 2**20:.1f} MiB"
