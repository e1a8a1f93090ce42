"""From the forms of `precision` in `jax.lax` to the library's."""

from typing import Any

import jax
from jax.lax import DotAlgorithm, DotAlgorithmPreset, Precision

from convkern.tuning.options import Options, captured_options, current_options

_LEVELS = {Precision.DEFAULT: "tf32", Precision.HIGH: "auto", Precision.HIGHEST: "ieee"}
"""From the least accurate. On a GPU, XLA uses TF32 for all but the last."""


def options_for(precision: Any) -> Options:
    """The current options, with a precision that is no less accurate than XLA's on a GPU."""
    if precision is None:
        precision = jax.config.jax_default_matmul_precision
    if precision is None:
        return captured_options(current_options().precision or "tf32")
    is_pair = isinstance(precision, tuple | list) and len(precision) == 2
    levels = map(_level, precision if is_pair else [precision])
    return captured_options(max(levels, key=[*_LEVELS.values()].index))


def _level(precision: object) -> str:
    if isinstance(precision, DotAlgorithm | DotAlgorithmPreset):
        return "auto"
    if isinstance(precision, str) and precision in DotAlgorithmPreset.__members__:
        return "auto"
    if precision == "tensorfloat32":
        return "tf32"
    try:
        return _LEVELS[Precision(precision)]
    except (TypeError, ValueError):
        raise ValueError(
            "precision must be a lax.Precision, the name of one, a pair of those, "
            f"a dot algorithm or None, not {precision!r}"
        ) from None
