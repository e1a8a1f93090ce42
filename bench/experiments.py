"""The experiments, and the figures that each is read by."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean

from bench import (
    compiled,
    epilogues,
    fallback,
    filters,
    linalg,
    profiler,
    softmax,
    startup,
    streaming,
    training,
    zoo,
)
from bench.figures import Figure
from bench.settings import Settings
from bench.standalone import Standalone
from convkern.layers import ConvLayer, Layer, named_layer, suite


@dataclass(frozen=True)
class Experiment:
    name: str
    layers: Sequence[Layer]
    settings: Settings
    figures: Sequence[Figure]
    times_the_host: bool = False
    tunable: bool = False

    def tuned(self) -> "Experiment":
        """The same layers under `tune=True`, by another name."""
        share = Figure("untuned against tuned", geometric_mean, "untuned_ratio", names(self.layers))
        settings = replace(self.settings, tuned=True)
        return Experiment(f"{self.name}-tuned", self.layers, settings, [*self.figures, share])


Selection = list[tuple[Experiment | Standalone, list[str]]]
"""Experiments, each with the names of the cases to run."""


def cases(experiment: Experiment | Standalone) -> list[str]:
    """The names that `--layers` chooses among."""
    return [*experiment.rows] if isinstance(experiment, Standalone) else names(experiment.layers)


def names(layers: Iterable[Layer]) -> list[str]:
    return [layer.name for layer in layers]


def _convolutions(*suites: str) -> list[ConvLayer]:
    return [layer for name in suites for layer in suite(name) if isinstance(layer, ConvLayer)]


def _comparison(
    name: str,
    layers: Sequence[Layer],
    dtype: str = "float32",
    layout: str = "NCHW",
    precision: str | None = None,
    direction: str = "forward",
    against_tf32: bool = False,
) -> Experiment:
    peer_tf32 = against_tf32 or precision == "tf32"
    settings = Settings(dtype, layout, precision, peer_tf32, direction=direction)
    figures = [
        Figure("ratio to the peer", geometric_mean, "ratio", names(layers)),
        Figure("lowest ratio", min, "ratio", names(layers)),
    ]
    if precision == "auto":
        figures.append(Figure("fallbacks", sum, "fallbacks", names(layers)))
    return Experiment(name, layers, settings, figures, tunable=True)


CLASSIC, RESNET = _convolutions("classic"), _convolutions("resnet50")
POINTWISE_OR_STRIDED = [layer for layer in RESNET if layer.r == layer.s == 1 or layer.stride != 1]
DENSE = _convolutions("classic", "resnet50", "diffusion")
WIDE = [layer for layer in DENSE if layer.c != 3]
THREE_CHANNEL = [layer for layer in DENSE if layer.c == 3]
AWKWARD = _convolutions("awkward")
DEPTHWISE = [
    ConvLayer(name="31x31", n=64, c=1000, h=32, w=32, k=1000, r=31, s=31, pad=15, groups=1000),
    ConvLayer(name="1x5", n=32, c=512, h=1, w=1024, k=512, r=1, s=5, groups=512),
]
PRODUCTS = suite("square") + suite("skewed")
TINY = ConvLayer(name="tiny", n=1, c=8, h=8, w=8, k=8, r=3, s=3, pad=1)
SMALL, MID_SIZED = named_layer("single_image"), named_layer("s2_3x3")

_IEEE_CONV = [
    Figure("classic, TFLOP/s", geometric_mean, "tflops", names(CLASSIC)),
    Figure("classic, share of the FMA peak", geometric_mean, "share_of_fma_peak", names(CLASSIC)),
    Figure("classic, best layer's share", max, "share_of_fma_peak", names(CLASSIC)),
    Figure("resnet50 1x1 and strided, ratio", geometric_mean, "ratio", names(POINTWISE_OR_STRIDED)),
]
_IEEE_GEMM = [
    Figure("ratio to the peer", geometric_mean, "ratio", names(PRODUCTS)),
    Figure("square, ratio", geometric_mean, "ratio", names(suite("square"))),
    Figure("8192 cubed, TFLOP/s", max, "tflops", ["s8192"]),
    Figure("lowest ratio of a square", min, "ratio", names(suite("square"))),
]
_OVERHEAD = [
    Figure("warm on CuPy, lowest ratio", min, "ratio", ["single_image/cupy", "s2_3x3/cupy"]),
    Figure("warm on tensors, lowest ratio", min, "ratio", ["single_image/torch", "s2_3x3/torch"]),
    Figure(
        "warm under enable, lowest ratio", min, "ratio", ["single_image/enable", "s2_3x3/enable"]
    ),
    Figure("warm on a tiny layer, lowest ratio", min, "ratio", ["tiny/cupy", "tiny/torch"]),
    Figure("first call, seconds", max, "seconds", ["s2_3x3/empty cache"]),
    Figure("first call from the disk cache, seconds", max, "seconds", ["s2_3x3/disk cache"]),
]
_TUNED = [MID_SIZED, named_layer("overfeat5"), named_layer("s1_reduce")]
_TUNING = [Figure("longest, seconds", max, "seconds", [f"{name}/tuned" for name in names(_TUNED)])]
_PORTABLE = [Figure("TFLOP/s", max, "tflops", ["vae512"])]
_IEEE, _AUTO = Settings(precision="ieee"), Settings(precision="auto")


def _gradients(suffix: str, direction: str) -> list[Experiment]:
    return [
        _comparison(f"auto-{suffix}", DENSE, precision="auto", direction=direction),
        _comparison(
            f"auto-{suffix}-against-tf32",
            DENSE,
            precision="auto",
            direction=direction,
            against_tf32=True,
        ),
        _comparison(f"bf16-{suffix}", WIDE, "bfloat16", "NHWC", direction=direction),
        _comparison(f"bf16-nchw-{suffix}", WIDE, "bfloat16", "NCHW", direction=direction),
        _comparison(
            f"three-channel-{suffix}", THREE_CHANNEL, "bfloat16", "NHWC", direction=direction
        ),
        _comparison(f"awkward-auto-{suffix}", AWKWARD, precision="auto", direction=direction),
        _comparison(f"awkward-bf16-{suffix}", AWKWARD, "bfloat16", "NHWC", direction=direction),
        _comparison(f"depthwise-{suffix}", DEPTHWISE, precision="auto", direction=direction),
        _comparison(f"fp64-{suffix}", RESNET, "float64", direction=direction),
    ]


def _ranks(suffix: str, direction: str) -> Iterator[Experiment]:
    """The 3-D and the 1-D layers. PyTorch has no channels-last format for the latter."""
    for name in ("volume", "audio"):
        compare = partial(_comparison, layers=suite(name), direction=direction)
        yield compare(f"{name}-auto{suffix}", precision="auto")
        yield compare(f"{name}-auto{suffix}-against-tf32", precision="auto", against_tf32=True)
        yield compare(f"{name}-bf16{suffix}", dtype="bfloat16")
        if name == "volume":
            yield compare(f"{name}-bf16-last{suffix}", dtype="bfloat16", layout="NHWC")


def _zoo(mode: str, suffix: str, direction: str) -> Experiment:
    layers = [*zoo.half("unfitted").values()]
    experiment = _comparison(f"zoo-{mode}{suffix}", layers, *zoo.MODES[mode], direction)
    share = Figure("share at 1.0 or more", _share_no_slower, "ratio", names(layers))
    return replace(experiment, figures=[*experiment.figures, share])


def _share_no_slower(ratios: list[float]) -> float:
    return sum(ratio >= 1 for ratio in ratios) / len(ratios)


_SUFFIXES = {"": "forward", "-dx": "grad-input", "-dw": "grad-weight"}
_ALL: list[Experiment | Standalone] = [
    Experiment("ieee-conv", CLASSIC + RESNET, _IEEE, _IEEE_CONV),
    Experiment("ieee-gemm", PRODUCTS, _IEEE, _IEEE_GEMM),
    Experiment("overhead", [TINY, SMALL, MID_SIZED], _IEEE, _OVERHEAD, times_the_host=True),
    Experiment("overhead-auto", [TINY, SMALL, MID_SIZED], _AUTO, _OVERHEAD, times_the_host=True),
    Experiment("tuning", _TUNED, replace(_AUTO, tuned=True), _TUNING, times_the_host=True),
    _comparison("auto-conv", DENSE, precision="auto"),
    _comparison("auto-conv-against-tf32", DENSE, precision="auto", against_tf32=True),
    _comparison("bf16-nhwc", WIDE, "bfloat16", "NHWC"),
    _comparison("fp16-nhwc", WIDE, "float16", "NHWC"),
    _comparison("bf16-nchw", WIDE, "bfloat16", "NCHW"),
    _comparison("tf32-nhwc", WIDE, layout="NHWC", precision="tf32"),
    _comparison("three-channel", THREE_CHANNEL, "bfloat16", "NHWC"),
    _comparison("auto-gemm", [named_layer("s4096"), named_layer("s8192")], precision="auto"),
    _comparison("bf16-gemm", PRODUCTS, "bfloat16"),
    _comparison("fp64-gemm", [named_layer("s4096")], "float64"),
    _comparison("fp64-conv", RESNET, "float64"),
    _comparison("complex64-gemm", [named_layer("s4096")], "complex64", precision="ieee"),
    Experiment(
        "portable",
        [named_layer("vae512")],
        Settings("bfloat16", "NHWC", portable=True),
        _PORTABLE,
    ),
    _comparison("awkward-auto", AWKWARD, precision="auto"),
    _comparison("awkward-bf16", AWKWARD, "bfloat16", "NHWC"),
    _comparison("depthwise", DEPTHWISE, precision="auto"),
    *_gradients("dx", "grad-input"),
    *_gradients("dw", "grad-weight"),
    *(experiment for each in _SUFFIXES.items() for experiment in _ranks(*each)),
    *(_zoo(mode, *each) for mode in zoo.MODES for each in _SUFFIXES.items()),
    *fallback.EXPERIMENTS,
    *linalg.EXPERIMENTS,
    *softmax.EXPERIMENTS,
    *filters.EXPERIMENTS,
    *profiler.EXPERIMENTS,
    *training.EXPERIMENTS,
    *epilogues.EXPERIMENTS,
    *compiled.EXPERIMENTS,
    *startup.EXPERIMENTS,
    *streaming.EXPERIMENTS,
]
EXPERIMENTS = {experiment.name: experiment for experiment in _ALL}
