"""The one operator that a compiled graph calls. A warm call looks up its pass, and runs that."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, map_arg

from convkern.ir.dtype import ALL_DTYPES
from convkern.ir.tensor import Tensor
from convkern.ops import dispatch
from convkern.torch.compiler.graphs import hints, value
from convkern.torch.compiler.recipe import Recipe, function_of
from convkern.torch.layer import outline, remember
from convkern.torch.passes import Pass
from convkern.torch.steps import STORED_TYPES, Cast, Step
from convkern.torch.tensors import dense, last_order

_TYPES = {torchs: dtype for dtype, torchs in STORED_TYPES.items()}
_passes: dict[Hashable, Pass] = {}


def announce(graph: Graph) -> None:
    """Tells Inductor which strides each call expects, and starts to compile its kernels."""
    for node in sorted(graph.find_nodes(op="call_function", target=CONVOLVE)):
        tensors, shape, recipe = arguments = map_arg(node.args, value)
        node.meta["eager_input_vals"] = arguments, {}
        outlines = [(hints(t.shape), hints(t.stride()), t.dtype, _ordinal(t)) for t in tensors]
        if (key := (recipe, dispatch.retirements, *hints(shape), *outlines)) not in _passes:
            made = remember(_passes, key, _pass(recipe, hints(shape), outlines, tensors[0].device))
            made.compiling = []  # Or waiting for it would bring the advice to call `prepare`.


def _run(tensors: list[torch.Tensor], shape: list[int], recipe: str) -> list[Any]:
    outlines = [*map(outline, tensors)]
    key = recipe, dispatch.retirements, *shape, *outlines
    if (found := _passes.get(key)) is None:
        found = remember(_passes, key, _pass(recipe, shape, outlines, tensors[0].device))
    return [*found.run(*tensors)]


def _allocate(tensors: list[torch.Tensor], shape: list[Any], text: str) -> list[torch.Tensor]:
    recipe = Recipe.parse(text)
    order = last_order(shape) if recipe.channels_last else (*range(len(shape)),)
    layouts = {False: (shape, order), True: (shape[1:2], (0,))}
    empty = partial(torch.empty_permuted, device=tensors[0].device)
    return [
        empty(*layouts[each.is_reduced], dtype=getattr(torch, each.dtype))
        for each in recipe.results
    ]


def _pass(text: str, shape: Sequence[int], outlines: Sequence[Any], device: torch.device) -> Pass:
    recipe = Recipe.parse(text)
    inputs = [
        Tensor(f"tensor {i}", _TYPES[dtype], (*sizes,), strides)
        for i, (sizes, strides, dtype, _) in enumerate(outlines)
    ]
    results = [
        Tensor.dense(f"result {i}", ALL_DTYPES[dtype], shape[1:2])
        if is_reduced
        else dense(f"result {i}", ALL_DTYPES[dtype], shape, recipe.channels_last)
        for i, (dtype, is_reduced) in enumerate(recipe.results)
    ]
    return Pass(inputs, _steps(recipe, inputs, results, shape), results, device, recipe.options)


def _steps(
    recipe: Recipe, inputs: Sequence[Tensor], results: Sequence[Tensor], shape: Sequence[int]
) -> list[Step]:
    (first, second, *operands), geometry = inputs, recipe.geometry
    y = dense("y", first.dtype, shape, recipe.channels_last)
    y = replace(y, name=results[0].name) if results[0].dtype is y.dtype else y
    if recipe.direction == "grad_weight":
        call = geometry.grad_weight(first, second, y)
    elif recipe.direction == "grad_input":
        call = geometry.grad_input(second, first, y)
    else:
        call = geometry.forward(first, second, None, y)
    if recipe.epilogue:
        arrays, function = (*call.inputs, (*results,)), function_of(recipe.epilogue)
        return [replace(call, arrays=arrays, epilogue=function, operands=(*operands,))]
    return [call] if y == results[0] else [call, Cast((y, results[0]))]


def _ordinal(fake: torch.Tensor) -> int:
    return int(fake.device.index) if fake.is_cuda else -1


_library = torch.library.Library("convkern", "FRAGMENT")
_library.define(
    "convolve(Tensor[] tensors, SymInt[] shape, str recipe) -> Tensor[]",
    tags=(torch.Tag.needs_exact_strides,),
)
_library.impl("convolve", _run, "CompositeExplicitAutograd")
_library.impl("convolve", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("convkern::convolve", _allocate, lib=_library)

CONVOLVE = torch.ops.convkern.convolve.default
"""It takes the tensors of a `Recipe`, the shape of the convolution's result, and that recipe."""
