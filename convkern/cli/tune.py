"""`convkern tune`: store a winner for each layer of a file."""

import argparse
import re
from contextlib import suppress
from pathlib import Path

from convkern.layers import ArrayMaker, Layer, read_layers
from convkern.ops.find import tune_call
from convkern.ops.layouts import LAYOUTS_2D
from convkern.ops.public import call_of
from convkern.problems.dtypes import DTYPES
from convkern.runtime import driver
from convkern.selection.options import PRECISIONS, options
from convkern.selection.records import RECORDS

WIDEST_NAME = 32
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "tune",
        help="find and store the fastest algorithm for each layer of a file",
        description="Tune the layers of a CSV file. Later calls of their shapes run the winners.",
    )
    parser.add_argument("file", type=Path, metavar="FILE.csv", help="convolutions or products")
    parser.add_argument("--dtype", choices=DTYPES, default="float32", help="float32 by default")
    parser.add_argument("--layout", choices=LAYOUTS_2D, default="NCHW", help="NCHW by default")
    parser.add_argument("--precision", choices=PRECISIONS, help="by default, each function's own")
    parser.add_argument(
        "--workspace-limit", type=_byte_count, metavar="BYTES", help="such as 0, 65536 or 256MiB"
    )
    parser.add_argument("--all", action="store_true", help="try every algorithm, as find does")


def run(arguments: argparse.Namespace) -> int:
    """The status is 1 if any layer has failed."""
    layers = read_layers(arguments.file)
    make_array = _array_maker(arguments.dtype)
    names = [layer.name if layer.name.isprintable() else ascii(layer.name) for layer in layers]
    width = min(max(map(len, ["Layer", *names])), WIDEST_NAME)
    print(f"{'Layer':<{width}}  {'ms':>9}  {'TFLOP/s':>7}  Algorithm", flush=True)
    tuned = 0
    for number, (name, layer) in enumerate(zip(names, layers, strict=True), 1):
        try:
            row = _tune(layer, f"{name} ({number} of {len(layers)})", make_array, arguments)
            tuned += 1
        except Exception as error:
            row = f"failed: {' '.join(str(error).split()) or type(error).__name__}"
        print(f"{name:<{width}}  {row}", flush=True)
    print(f"Stored winners for {tuned} of {len(layers)} layers in {RECORDS.folder}")
    return 0 if tuned == len(layers) else 1


def _tune(layer: Layer, title: str, make_array: ArrayMaker, arguments: argparse.Namespace) -> str:
    function, arrays, keywords = layer.call(
        make_array, dtype=arguments.dtype, layout=arguments.layout, precision=arguments.precision
    )
    with options(workspace_limit=arguments.workspace_limit):
        call = call_of(function, *arrays, **keywords)
        (best, *_), stored = tune_call(call, title, thorough=arguments.all)
    if not stored:
        raise OSError(f"could not store {best.algorithm}: is {RECORDS.folder} read-only, or full?")
    return f"{best.seconds * 1e3:9.4f}  {layer.flops / best.seconds / 1e12:7.1f}  {best.algorithm}"


def _array_maker(dtype: str) -> ArrayMaker:
    """Makes uninitialised arrays on the current GPU, with CuPy or else with PyTorch."""
    if not driver.gpu_count():
        raise OSError("tuning needs a GPU, with its driver and convkern[cuda12] or [cuda13]")
    with suppress(ImportError):
        import cupy

        if dtype == "bfloat16":
            import ml_dtypes

            return lambda shape, _: cupy.empty(shape, ml_dtypes.bfloat16)
        return lambda shape, name: cupy.empty(shape, name)
    with suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            return lambda shape, name: torch.empty(shape, dtype=getattr(torch, name), device="cuda")
    raise ImportError(
        "tuning needs PyTorch for CUDA, or CuPy: install convkern[cuda12] or [cuda13]"
    )


def _byte_count(text: str) -> int:
    if match := re.fullmatch(r"([0-9]+) ?(?:([kmg])(?:ib)?)?", text.lower()):
        return int(match[1]) * _UNITS[match[2]]
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of bytes, KiB, MiB or GiB")
