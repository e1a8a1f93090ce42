"""`convkern cache`: show or empty the store of compiled kernels."""

import argparse

from convkern.jit.cache import KERNELS, cache_info, clear_kernels


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "cache",
        help="show or clear the compiled kernels",
        description="Show the cache of compiled kernels. CONVKERN_CACHE_DIR moves it.",
    )
    parser.add_argument("--clear", action="store_true", help="remove the compiled kernels")


def run(arguments: argparse.Namespace) -> int:
    if arguments.clear:
        _clear()
    else:
        _show()
    return 0


def _show() -> None:
    info = cache_info()
    print(f"Folder   {info.directory}")
    print(f"Kernels  {len(KERNELS.entries())}")
    print(f"Size     {_size(info.bytes)}")


def _clear() -> None:
    stored = {entry.path for entry in KERNELS.entries()}
    print(f"Removed {_kernels(clear_kernels())} from {KERNELS.folder}")
    if left := stored & {entry.path for entry in KERNELS.entries()}:
        raise OSError(f"could not remove {_kernels(len(left))}: is {KERNELS.folder} read-only?")


def _kernels(count: int) -> str:
    return "1 kernel" if count == 1 else f"{count} kernels"


def _size(count: int) -> str:
    return f"{count / 2**10:.1f} KiB" if count < 2**20 else f"{count / 2**20:.1f} MiB"
