"""What Dynamo traces of the library must suit the oldest PyTorch that we allow, which is 2.6."""

import ast
import inspect
import textwrap
from pathlib import Path

import pytest
import torch
from torch._guards import TracingContext

import convkern as ck
import convkern.torch as ckt
from tests.frameworks.models import varied
from tests.frameworks.test_torch import CASES, tensors


def obstacles(source):
    """The constructs that later Dynamos trace, and that of 2.6 does not."""
    (function,) = ast.parse(textwrap.dedent(source)).body
    for node in (node for statement in function.body for node in ast.walk(statement)):
        match node:
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, ast.BinOp()]):
                yield f"a union of types in {function.name}: use a tuple"
            case ast.FunctionDef(returns=ast.expr()):
                yield f"annotations evaluated in {function.name}: move {node.name} out"
            case ast.Attribute(attr="_replace"):
                yield f"_replace in {function.name}: call the class"


def test_the_obstacles_are_noticed():
    assert len([*obstacles("def f(x):\n def g() -> list[int]: isinstance(x, int | str)")]) == 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_everything_compiles_with_nothing_that_the_oldest_dynamo_lacks(dynamic):
    def everything(inputs, x):
        for (ours, _, _), arguments in zip(CASES.values(), inputs, strict=True):
            ours(*arguments)
        for function in ckt.softmax, ckt.log_softmax, ckt.eigh, ckt.eigvalsh, ckt.qr:
            function(x)
        return model(x), model[0](x[..., ::2])

    def backend(graph, inputs):
        traced.update(getattr(TracingContext.get(), "traced_code", ()))
        return graph

    model, traced = ckt.convert(varied()), set()
    compiled = torch.compile(everything, fullgraph=True, backend=backend, dynamic=dynamic)
    compiled([tensors(*shapes) for *_, shapes in CASES.values()], torch.ones(2, 3, 8, 8))
    ours = [
        code
        for code in traced
        if Path(code.co_filename).is_relative_to(*ck.__path__) and code.co_name.isidentifier()
    ]
    assert len(ours) > 30 or torch.__version__ < "2.9"
    assert [each for code in ours for each in obstacles(inspect.getsource(code))] == []
