"""Arguments of `conv_general_dilated`, and Flax layers that call it."""

from random import Random

import flax.linen as nn
import jax

from tests.frameworks.jax_cases import arrays, general


def random_case(seed):
    """Our function, that of `jax.lax`, and the shapes that they take. No array is empty."""
    random, rank = Random(seed), seed % 3 + 1

    def each_axis(*choices):
        return tuple(random.choices(choices, k=rank))

    sizes, taps, dilation = each_axis(5, 6, 7), each_axis(1, 2, 3), each_axis(1, 1, 2)
    is_strided, is_spaced = seed % 2, seed % 4 > 1
    padding = tuple(zip(each_axis(-2, -1, 0, 1, 4), each_axis(2, 3, 6), strict=True))
    padding = tuple(pair[:: random.choice((1, -1))] for pair in padding)
    if not is_spaced and random.random() < 0.5:
        padding = random.choice(["SAME", "SAME_LOWER", "VALID"])
    feature_groups, batch_groups = random.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
    images, channels, filters = (random.randint(1, 3) for _ in range(3))
    x = images * batch_groups, channels * feature_groups, *sizes
    w = filters * feature_groups * batch_groups, channels, *taps
    axes = [tuple(random.sample(range(rank + 2), rank + 2)) for _ in range(3)]
    functions = general(
        window_strides=each_axis(1, 2, 2, 3) if is_strided else (1,) * rank,
        padding=padding,
        lhs_dilation=each_axis(1, 2, 2, 3) if is_spaced else None,
        rhs_dilation=dilation,
        dimension_numbers=jax.lax.ConvDimensionNumbers(*axes),
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )
    return *functions, [_placed(x, axes[0]), _placed(w, axes[1])]


def _placed(sizes, axes):
    return tuple(size for _, size in sorted(zip(axes, sizes, strict=True)))


LAYERS = {
    "3x3": (dict(features=64, kernel_size=(3, 3)), (8, 28, 28, 64)),
    "1x1": (dict(features=128, kernel_size=(1, 1)), (8, 28, 28, 64)),
    "stem": (dict(features=64, kernel_size=(7, 7), strides=2), (8, 64, 64, 3)),
    "causal": (
        dict(features=64, kernel_size=(3,), kernel_dilation=2, padding="CAUSAL"),
        (8, 512, 64),
    ),
    "volume": (dict(features=32, kernel_size=(3, 3, 3)), (2, 8, 16, 16, 32)),
    "upsampling": (
        dict(features=32, kernel_size=(4, 4), input_dilation=2, padding=2),
        (8, 16, 16, 64),
    ),
}
"""The settings of a typical `Conv`, and the shape of its input."""


def seeded(key, shape, dtype):
    """An initialiser that leaves XLA nothing to compile."""
    return arrays([shape], dtype)[0]


def linen_step(convolution, settings, x):
    """The result of a `flax.linen.Conv`, and the gradients of its parameters and its input."""
    layer = nn.Conv(**settings, kernel_init=seeded, conv_general_dilated=convolution)
    parameters = layer.init(jax.random.key(0), x)
    y, pull_back = jax.vjp(layer.apply, parameters, x)
    return y, pull_back(y)
