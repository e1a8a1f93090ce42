"""`convkern demo`: a first run, with a GPU or without one."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from convkern.cli.demo import kernel, picture
from convkern.cli.demo.check import TOLERANCE, relative_error
from convkern.cli.demo.machines import Machine, OnCpu, find_machine
from convkern.layers import ConvLayer, LayerCall, named_layer
from convkern.runtime.libraries import Array, Shape

LAYER = "s2_3x3"
CPU_IMAGES = 8


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "demo",
        help="convolve a batch or a picture, check the result and time it",
        description="Convolve a batch of a ResNet-50 layer, or filter a picture. No GPU is needed.",
    )
    parser.add_argument("picture", nargs="?", type=Path, metavar="PICTURE", help="a file to filter")
    parser.add_argument("--filter", choices=picture.FILTERS, help="edges by default")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="a new file for the filtered picture; by default, one in the current folder",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.picture:
        return _filter_picture(arguments.picture, arguments.filter or "edges", arguments.output)
    if arguments.filter or arguments.output:
        raise ValueError("--filter and --output need a PICTURE")
    return _convolve_batch()


def _convolve_batch() -> int:
    machine = _machine()
    whole = named_layer(LAYER)
    assert isinstance(whole, ConvLayer)
    layer = replace(whole, n=CPU_IMAGES) if isinstance(machine, OnCpu) else whole
    x, w, _ = ("x".join(map(str, shape)) for shape in layer.shapes)
    _say("Layer", f"{layer.name} of {layer.suite}: images {x}, filters {w}, float32")
    random = np.random.default_rng(0)

    def noise(shape: Shape, dtype: str) -> Array:
        return random.standard_normal(shape, np.float32)

    if _convolve(machine, layer.call(noise, precision="ieee"), layer.flops) is None:
        return 1
    if isinstance(machine, OnCpu):
        print()
        for label, text in kernel.report(whole):
            _say(label, text)
    return 0


def _filter_picture(path: Path, name: str, output: Path | None) -> int:
    original = picture.load(path)
    if output:
        picture.check_output(output, original)
    machine = _machine()
    colours, height, width = original.planes.shape
    _say("Picture", f"{path}: {width}x{height}, filter {name}")
    layer = ConvLayer(n=colours, c=1, h=height + 2, w=width + 2, k=1, r=3, s=3)
    call = layer.call(np.empty, precision="ieee").on(*picture.operands(original, name))
    if (result := _convolve(machine, call, layer.flops)) is None:
        return 1
    filtered = replace(original, planes=np.abs(result[:, 0]) if name == "edges" else result[:, 0])
    output = output or picture.unused_name(f"{path.stem}-{name}")
    picture.save(filtered, output)
    _say("Saved", str(output))
    return 0


def _machine() -> Machine:
    machine = find_machine()
    _say("Device", machine.description)
    return machine


def _convolve(machine: Machine, call: LayerCall, flops: int) -> Array | None:
    """The result, checked and timed; or None if it is wrong."""
    result = machine.compute(call)
    error = relative_error(result, call, machine.reference)
    passed = error <= TOLERANCE
    _say("Check", f"{'passed' if passed else 'FAILED'}: relative error {error:.1e} against float64")
    if not passed:
        return None
    seconds = machine.seconds(call)
    _say("Time", f"{seconds * 1e3:.3f} ms")
    _say("Rate", machine.rate(flops / seconds))
    return result


def _say(label: str, text: str) -> None:
    print(f"{label:<11}{text}", flush=True)
