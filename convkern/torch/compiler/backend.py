"""Hands a graph to Inductor, and rewrites what that makes of it before any code is generated."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch._functorch import config as autograd_config
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, GraphModule

from convkern.torch.compiler import batching, fusion, lowering, masks, running
from convkern.torch.compiler.lowering import Switches

OLDEST = "2.10"


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """The backend. `mode` and `options` are Inductor's, as `torch.compile` takes them."""
    if torch.__version__ < OLDEST:
        raise ImportError(f"the backend needs PyTorch {OLDEST} or later, not {torch.__version__}")
    switches = Switches.current()
    install_guard(GlobalStateSource().make_guard(partial(_guard, switches)))
    patches = {**list_mode_options(mode or "default")}
    patches |= {name.replace("-", "_"): each for name, each in (options or {}).items()}
    if not patches.get("joint_custom_post_pass", config.joint_custom_post_pass):
        patches["joint_custom_post_pass"] = _JointPass()
    # AOTAutograd's cache knows a graph by what it was before the rewriting. That of Inductor knows
    # it by what it is afterwards, and so it can stay on.
    with autograd_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
        return compile_fx(module, inputs, partial(_compile_part, switches), patches)


def rewrite(module: GraphModule, switches: Switches) -> None:
    """Changes a graph of ATen's operators in place, and starts to compile its kernels."""
    graph = module.graph
    if not lowering.lower(graph, switches):
        return
    fusion.fuse(graph)
    batching.batch_preparations(graph)
    batching.batch_leftovers(graph)
    running.announce(graph)
    graph.lint()
    module.recompile()


def _compile_part(switches: Switches, module: GraphModule, *others: Any, **keywords: Any) -> Any:
    """The branches and bodies of control flow are modules within the module."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            rewrite(each, switches)
    return compile_fx_inner(module, *others, **keywords)


class _JointPass(CustomGraphPass):  # type: ignore[misc]
    """It sees the forward and the backward graph as one, before what to save has been chosen."""

    def __call__(self, graph: Graph) -> None:
        masks.recompute(graph)

    def uuid(self) -> str:
        return __name__


def _guard(switches: Switches, builder: Any, guard: Any) -> None:
    """Makes Dynamo compile again when the switches have changed, as the graph holds them."""
    add: Callable[..., None] = builder.guard_manager.root.add_lambda_guard
    check = lambda _: Switches.current() == switches, [f"convkern's {switches}"]
    try:
        add(*check, guard.user_stack)
    except TypeError:  # An older Dynamo takes no stack.
        add(*check)


def _reset() -> None:
    from torch._inductor.cudagraph_trees import reset_cudagraph_trees

    reset_cudagraph_trees()


compile_graph.reset = _reset  # type: ignore[attr-defined]
