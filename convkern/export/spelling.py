"""Names, types and numbers as both C99 and C++ spell them."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from convkern.ir.dtype import DType

INCLUDED = frozenset(("cuda", "math", "pthread", "stdbool", "stddef", "stdint", "string"))
"""The headers that an export includes, and those that glibc's include in turn."""
INCLUDED |= {"alloca", "endian", "features", "sched", "stdlib", "strings", "time"}
_WORDS_A_LINE = 4


def check_name(name: object) -> None:
    """Refuses a name that cannot begin the names of C functions and files."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {name!r}")
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(
            f"name must be a letter and then letters, digits or underscores, got {name!r}"
        )
    if name.lower() in INCLUDED:
        raise ValueError(f"name cannot be {name!r}, as {name}.h would hide <{name.lower()}.h>")


def identifier(text: str) -> str:
    """The words of a text, joined by underscores: "out[0]" gives "out_0"."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text.replace("the epilogue's", "epilogue")))


def type_of(dtype: DType) -> str:
    return dtype.cuda if dtype.is_float or dtype is DType.BOOL else f"{dtype.label}_t"


def literal(value: float, dtype: DType) -> str:
    """It reads back as the very value that a kernel gets from Python."""
    if dtype is DType.BOOL:
        return "true" if value else "false"
    if not dtype.is_float:
        return "INT64_MIN" if value == -(2**63) else f"{value}{'u' * (value >= 2**63)}"
    if not math.isfinite(value):
        return "-" * (math.copysign(1, value) < 0) + ("NAN" if math.isnan(value) else "INFINITY")
    return f"{np.float32(value)!s}f" if dtype is DType.FLOAT32 else repr(float(value))


def moved(address: str, offset: int) -> str:
    return f"{address} {'-' if offset < 0 else '+'} {abs(offset)}" if offset else address


def braced(values: Iterable[int]) -> str:
    return "{" + (", ".join(str(int(each)) for each in values) or "0") + "}"


def lines_of_words(image: bytes) -> Iterator[str]:
    """Bytes as 64-bit words, which give a cubin the alignment that ELF needs."""
    words = np.frombuffer(image + bytes(-len(image) % 8), "<u8").tolist()
    for start in range(0, len(words), _WORDS_A_LINE):
        yield " ".join(f"{word:#018x}," for word in words[start : start + _WORDS_A_LINE])
