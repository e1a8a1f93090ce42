"""Takes the mask of a ReLU from the tensor that the backward pass reads in any case.

Autograd tests the ReLU's result. After a batch norm, the same gradient also needs the norm's input,
from which the mask follows by a scale and a shift. Testing that saves reading a whole tensor.
"""

from torch.fx import Graph, Node

from convkern.torch.compiler.graphs import CAST, ancestors, aten, has_shape_of, is_pointwise


def recompute(joint: Graph) -> None:
    for mask in joint.find_nodes(op="call_function", target=aten.le.Scalar):
        result, threshold = mask.args
        if threshold == 0 and result.target is aten.relu.default and _is_a_norm(result.args[0]):
            mask.replace_input_with(result, result.args[0])


def _is_a_norm(node: Node) -> bool:
    """Whether it follows, element by element, from just one tensor, whose statistics are taken."""
    large = (each for each in ancestors([node], is_pointwise) if has_shape_of(each, node))
    sources = [each for each in large if not is_pointwise(each)]
    return len(sources) == 1 and _is_measured(sources[0])


def _is_measured(node: Node) -> bool:
    return any(
        user.target is aten.var_mean.correction or (user.target is CAST and _is_measured(user))
        for user in node.users
    )
