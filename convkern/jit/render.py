"""From a launch to CUDA source.

Templates use delimiters that CUDA does not: `${ value }`, `//% statement` on a line of its own,
`/*% statement %*/` within a line, and `/*# comment #*/`.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from ctypes import c_int32
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import SupportsIndex

import jinja2
from jinja2.runtime import Context

from convkern.ir.dim import Dim, Dynamic, is_static, round_up
from convkern.ir.plan import WORKSPACE_ALIGNMENT, Kernel, LaunchPlan
from convkern.ir.program import Launch, Program
from convkern.jit.parsed import ParsedTemplates
from convkern.kernels.addressing import loosened

_ORIGIN = "\0"
"""Follows a line of a template, and is followed by where that line came from."""


def render(launch: Launch) -> Kernel:
    sizes, offsets = _Sizes(), launch.offsets
    variables = {**launch.constants, "launch": launch}
    body = _environment().get_template(launch.template).render(variables, _sizes=sizes)
    prelude = _environment().get_template("common/prelude.cuh")
    head = prelude.render(launch=launch, sizes=sizes.values, _sizes=sizes)
    return Kernel(
        launch.name,
        sys.intern("".join(_with_line_directives(head + body))),  # Many plans may hold one source.
        int(launch.blocks),
        int(launch.threads),
        int(launch.shared_bytes),
        launch.cluster,
        launch.pdl,
        tuple(replace(m, start=m.start + offsets.get(m.array, 0)) for m in launch.maps.values()),
        tuple(launch.arrays.values()),
        tuple(offsets.get(name, 0) for name in launch.arrays.values()),
        tuple(launch.scalars.items()),
        tuple(sizes.values),
        launch.wide,
    )


def lower(program: Program) -> LaunchPlan:
    """Renders each launch, and gives each buffer its place in the workspace."""
    buffers, start = {}, 0
    for name, size in program.buffers.items():
        buffers[name] = range(start, start + int(size))
        start += round_up(int(size), WORKSPACE_ALIGNMENT)
    return LaunchPlan(tuple(map(render, program.launches)), buffers)


def render_verbatim(template: str, **variables: object) -> str:
    """What Jinja makes of a template. For a `.j2` file, that is finished text with no `#line`."""
    return _environment().get_template(template).render(variables)


def render_text(template: str, **variables: object) -> str:
    """A template that stands alone, such as one in C."""
    return "".join(_with_line_directives(render_verbatim(template, **variables)))


class _Sizes:
    """Collects the values that go to the kernel's arguments."""

    def __init__(self) -> None:
        self.values: list[int] = []

    def add(self, values: Iterable[SupportsIndex]) -> str:
        first = len(self.values)
        self.values += map(int, values)
        return f"args.sizes[{first}]"


@jinja2.pass_context
def _to_cuda(context: Context, value: object) -> object:
    if isinstance(value, Dynamic):
        return context["_sizes"].add([value])
    return str(value).lower() if isinstance(value, bool) else value


@jinja2.pass_context
def _argument_block(context: Context, rows: Iterable[Iterable[int]]) -> str:
    """Puts a table among the kernel's arguments, and names its first number."""
    return str(context["_sizes"].add(value for row in rows for value in row))


@jinja2.pass_context
def _loosened(context: Context, value: object, *literal: int) -> object:
    return loosened(value, *literal) if context["launch"].is_loose else value


@jinja2.pass_context
def _divisor(context: Context, value: Dim) -> object:
    """What `take` divides by. For a dynamic size, that is a `Divisor` (see `common/place.cuh`)."""
    if is_static(value) or context["launch"].wide:
        return value
    size = max(int(value), 1)
    shift = (size - 1).bit_length()
    multiplier = (2**shift - size << 32) // size + 1
    return f"Divisor(&{context['_sizes'].add((size, c_int32(multiplier).value, shift))})"


class _Loader(jinja2.FileSystemLoader):
    """Marks each line of CUDA with its origin."""

    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        text, path, is_current = super().get_source(environment, template)
        if not template.endswith(".j2"):
            text = "".join(
                f"{line}\n" if line.startswith("//%") else f"{line}{_ORIGIN}{template}:{number}\n"
                for number, line in enumerate(text.splitlines(), 1)
            )
        return text, path, is_current


def _with_line_directives(text: str) -> Iterator[str]:
    """Turns the marks into `#line` wherever the compiler would lose count."""
    expected = ("", 0)
    for line in re.sub(r"\n\n+", "\n", text).splitlines():
        code, _, origin = line.partition(_ORIGIN)
        template, _, number = origin.partition(":")
        if origin and code and (template, int(number)) != expected:
            expected = template, int(number)
            yield f'#line {number} "{template}"\n'
        yield code + "\n"
        expected = expected[0], expected[1] + 1


@cache
def _environment() -> jinja2.Environment:
    package = Path(__file__).parents[1]
    environment = jinja2.Environment(
        loader=_Loader([package / "templates", package.parent / "templates"]),
        undefined=jinja2.StrictUndefined,
        variable_start_string="${",
        variable_end_string="}",
        block_start_string="/*%",
        block_end_string="%*/",
        comment_start_string="/*#",
        comment_end_string="#*/",
        line_statement_prefix="//%",
        keep_trailing_newline=True,
        auto_reload=False,
        bytecode_cache=ParsedTemplates(Path(__file__).read_text(encoding="utf-8")),
        finalize=_to_cuda,
    )
    environment.globals.update(argument_block=_argument_block, divisor=_divisor, loosened=_loosened)
    return environment
