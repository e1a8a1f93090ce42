"""`convkern.jax` on a mesh of CPU devices, beside JAX's own functions on one."""

import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.buffer_callback import buffer_callback
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import convkern.jax as ckj
from convkern.ops import dispatch
from tests.frameworks.jax_cases import (
    BATCHED,
    arrays,
    assert_close,
    by_batch,
    derivatives,
    general,
    gradients,
    linearisations,
)

each_case = pytest.mark.parametrize("name", BATCHED)
each_axis_type = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh


def line(kind=AxisType.Auto):
    return jax.make_mesh((2,), ("d",), axis_types=(kind,))


def square(*kinds):
    return jax.make_mesh((2, 2), ("e", "d"), axis_types=kinds)


def placed(mesh, inputs, specs):
    return [jax.device_put(a, NamedSharding(mesh, s)) for a, s in zip(inputs, specs, strict=True)]


@cache
def expected(name):
    _, theirs, shapes = BATCHED[name]
    return jax.jit(partial(derivatives, theirs))(*arrays(shapes))


def assert_derivatives(name, function, inputs):
    assert_close(jax.jit(partial(derivatives, function))(*inputs), expected(name), 1e-4)


def assert_only_shards(sizes):
    """Only an axis that holds the whole batch has a multiple of 6 for its size."""
    assert sizes
    assert not [size for size in sizes if size % 6 == 0]


@pytest.fixture
def sizes(monkeypatch):
    """The sizes of the axes of all arrays that reach the library."""
    seen, run = set(), dispatch.run

    def spy(call, options):
        seen.update(size for array in call.arrays if array is not None for size in array.shape)
        return run(call, options)

    monkeypatch.setattr(dispatch, "run", spy)
    return seen


@pytest.mark.parametrize(
    ("function", "total"),
    [
        (lambda x: ckj.conv2d(x, jnp.ones((1, 1, 1, 1))), 6),
        (lambda x: ckj.matmul(x, jnp.ones((1, 1))), 6),
        (lambda x: ckj.matmul(jnp.ones((1, 1)), x), 6),
        (ckj.softmax, 4),
        (lambda x: ckj.log_softmax(x) + 1, 4),
    ],
)
def test_the_gradient_of_a_shared_factor_is_summed_over_devices(function, total):
    def step(x, h):
        assert jax.typeof(function(x)) == jax.typeof(x)
        return jax.grad(lambda h: (function(x) * h).sum())(h)

    mapped = jax.shard_map(step, mesh=line(), in_specs=(P("d"), P()), out_specs=P())
    assert mapped(jnp.arange(4.0).reshape(4, 1, 1, 1), 1.0) == total


def test_an_empty_sum_varies_as_its_operands():
    def step(a):
        y = ckj.matmul(a[:, :0], jnp.ones((0, 1)))
        assert jax.typeof(y) == jax.typeof(a)
        return a + y

    mapped = jax.jit(jax.shard_map(step, mesh=line(), in_specs=P("d"), out_specs=P("d")))
    assert mapped(jnp.ones((2, 1))).tolist() == [[1], [1]]


@each_case
@pytest.mark.parametrize("check_vma", [True, False])
def test_derivatives_of_shard_map(name, check_vma):
    ours, _, shapes = BATCHED[name]
    specs = dict(in_specs=by_batch(shapes), out_specs=P("d"))
    mapped = jax.shard_map(ours, mesh=line(), **specs, check_vma=check_vma)
    assert_derivatives(name, mapped, arrays(shapes))


@each_case
@pytest.mark.parametrize("check_vma", [True, False])
def test_derivatives_inside_shard_map(name, check_vma):
    *functions, shapes = BATCHED[name]
    specs = by_batch(shapes)
    options = dict(in_specs=specs, out_specs=(P("d"), specs, specs), check_vma=check_vma)
    mapped = (jax.shard_map(partial(derivatives, f), mesh=line(), **options) for f in functions)
    assert_close(*(jax.jit(f)(*arrays(shapes)) for f in mapped), 1e-4)


def test_operands_that_vary_over_different_axes():
    ours, _, shapes = BATCHED["conv2d"]
    mesh, specs = square(AxisType.Auto, AxisType.Auto), (P("d"), P("e"), P("e"), P("d", "e"))
    mapped = jax.shard_map(ours, mesh=mesh, in_specs=specs, out_specs=P("d", "e"))
    assert_derivatives("conv2d", mapped, arrays(shapes))


@each_case
@pytest.mark.parametrize("mapped_operand", [0, 1])
def test_vmap_inside_and_outside_shard_map(name, mapped_operand):
    *functions, shapes = BATCHED[name]
    specs = by_batch(shapes)
    axes = tuple(-1 if at == mapped_operand % len(shapes) else None for at in range(len(shapes)))
    inputs = arrays([(*s, 2) if axis else s for s, axis in zip(shapes, axes, strict=True)])
    sharded = partial(jax.shard_map, mesh=line(), in_specs=specs, out_specs=P("d"))
    vmap = partial(jax.vmap, in_axes=axes, out_axes=-1)
    ours, theirs = functions
    wanted = jax.jit(gradients(vmap(theirs), len(shapes)))(*inputs)
    for function in (sharded(vmap(ours)), vmap(sharded(ours))):
        assert_close(jax.jit(gradients(function, len(shapes)))(*inputs), wanted)


@pytest.mark.parametrize(
    "product",
    [ckj.matmul, lambda a, b: ckj.conv2d(a[..., None, None], b.T[..., None, None])[..., 0, 0]],
)
def test_vmap_that_adds_a_mesh_axis_to_shard_map(product):
    def through(function):
        mesh = square(AxisType.Auto, AxisType.Auto)
        mapped = jax.shard_map(function, mesh=mesh, in_specs=(P("d"), P()), out_specs=P("d"))
        return jax.jit(partial(derivatives, jax.vmap(mapped, (0, None), spmd_axis_name="e")))

    inputs = arrays([(2, 6, 4), (4, 2)])
    assert_close(through(product)(*inputs), through(jnp.matmul)(*inputs), 1e-4)


@each_case
@each_axis_type
def test_each_device_computes_its_own_part_of_the_batch(name, kind, sizes):
    ours, _, shapes = BATCHED[name]
    inputs = placed(line(kind), arrays(shapes), by_batch(shapes))
    with set_mesh(line(kind)):
        compiled = jax.jit(partial(derivatives, ours)).lower(*inputs).compile()
        found = compiled(*inputs)
    assert_close(found, expected(name), 1e-4)
    assert_only_shards(sizes)
    assert "all-gather" not in compiled.as_text()
    assert found[0].sharding.shard_shape(found[0].shape)[0] == 3


@each_case
@each_axis_type
def test_a_batch_stays_sharded_with_no_jit_and_no_current_mesh(name, kind, sizes):
    ours, _, shapes = BATCHED[name]
    assert_close(ours(*placed(line(kind), arrays(shapes), by_batch(shapes))), expected(name)[0])
    assert_only_shards(sizes)


def test_a_batch_that_only_jit_shards_beside_another_callback(sizes):
    ours, _, shapes = BATCHED["conv2d"]

    def step(x, *others):
        x = jax.pure_callback(np.negative, jax.ShapeDtypeStruct((), x.dtype), -1.0) * x
        return gradients(ours, 4)(x, *others)

    shardings = [NamedSharding(line(), spec) for spec in by_batch(shapes)]
    assert_close(jax.jit(step, in_shardings=shardings)(*arrays(shapes)), expected("conv2d")[1])
    assert_only_shards(sizes)


@each_case
@each_axis_type
def test_gradients_for_each_example_stay_sharded(name, kind):
    *functions, shapes = BATCHED[name]
    specs = by_batch(shapes)
    axes = tuple(0 if spec == P("d") else None for spec in specs)
    ours, theirs = (jax.jit(jax.vmap(gradients(f, len(shapes)), axes)) for f in functions)
    inputs = placed(line(kind), arrays(shapes), specs)
    with set_mesh(line(kind)):
        compiled = ours.lower(*inputs).compile()
        found = compiled(*inputs)
    assert_close(found, theirs(*arrays(shapes)))
    if kind == AxisType.Auto or jax.__version_info__ >= (0, 8):  # Until then `auto_axes` gathers.
        assert "all-gather" not in compiled.as_text()


@each_case
@each_axis_type
@pytest.mark.parametrize("turn", range(4))
def test_any_other_sharding(name, kind, turn):
    ours, _, shapes = BATCHED[name]

    def spec(at, shape):
        even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
        return P(*[None] * even[(turn + at) % len(even)], "d")

    inputs = placed(line(kind), arrays(shapes), [spec(*each) for each in enumerate(shapes)])
    with set_mesh(line(kind)):
        found = jax.jit(partial(derivatives, ours))(*inputs)
    assert_close(found, expected(name), 1e-4)


def test_a_batch_that_the_devices_do_not_divide():
    *functions, _ = BATCHED["matmul"]
    inputs = arrays([(5, 4), (4, 2)])
    shard = partial(jax.lax.with_sharding_constraint, shardings=NamedSharding(line(), P("d")))
    assert_close(
        *(jax.jit(gradients(lambda a, b, f=f: f(shard(a), b), 2))(*inputs) for f in functions)
    )


@each_case
def test_a_batch_that_only_a_constraint_shards(name, sizes):
    ours, _, shapes = BATCHED[name]
    shardings = tuple(NamedSharding(line(), spec) for spec in by_batch(shapes))

    def step(*inputs):
        return gradients(ours, len(shapes))(*jax.lax.with_sharding_constraint(inputs, shardings))

    assert_close(jax.jit(step)(*arrays(shapes)), expected(name)[1])
    assert_only_shards(sizes)


def test_a_mesh_axis_that_a_reshape_divides():
    *functions, _ = BATCHED["matmul"]
    mesh = jax.make_mesh((4,), ("d",), axis_types=(AxisType.Auto,))
    inputs = placed(mesh, arrays([(12, 4), (4, 2)]), (P("d"), P()))
    folded = (lambda a, b, f=f: f(a.reshape(2, 6, 4), b) for f in functions)
    assert_close(*(jax.jit(gradients(f, 2))(*inputs) for f in folded))


@each_case
@each_axis_type
def test_shard_map_over_part_of_a_mesh(name, kind):
    ours, theirs, shapes = BATCHED[name]
    mesh, count = square(kind, kind), len(shapes)
    stacks = arrays([(2, *shape) for shape in shapes])

    def step(*inputs):
        return [each[None] for each in gradients(ours, count)(*(each[0] for each in inputs))]

    inputs = placed(mesh, stacks, [P("e", *spec) for spec in by_batch(shapes)])
    with set_mesh(mesh):
        mapped = jax.shard_map(step, in_specs=P("e"), out_specs=P("e"), axis_names={"e"})
        found = jax.jit(mapped)(*inputs)
    assert_close(found, jax.jit(jax.vmap(gradients(theirs, count)))(*stacks))


def test_a_weight_gradient_is_summed_along_one_axis_of_a_mesh(sizes):
    ours, _, shapes = BATCHED["conv2d"]
    inputs = placed(square(AxisType.Auto, AxisType.Auto), arrays(shapes), by_batch(shapes))
    assert_derivatives("conv2d", ours, inputs)
    assert_only_shards(sizes)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_the_custom_call_is_that_of_buffer_callback(platform):
    def custom_call(function):
        lowered = jax.jit(function).trace(x).lower(lowering_platforms=(platform,))
        return re.search(r"custom_call @.*", lowered.as_text())[0]

    x = jnp.ones((2, 3))
    assert custom_call(ckj.softmax) == custom_call(buffer_callback(print, x))


@each_axis_type
def test_images_stay_sharded_wherever_the_dimension_numbers_put_them(kind, sizes):
    numbers = "CNW", "OIW", "WCN"
    ours, theirs = general(window_strides=(1,), padding="SAME", dimension_numbers=numbers)
    inputs = arrays([(2, 6, 5), (4, 2, 3)])
    with set_mesh(line(kind)):
        shards = placed(line(kind), inputs, (P(None, "d"), P()))
        found = jax.jit(partial(linearisations, ours))(*shards)
    assert_close(found, jax.jit(partial(linearisations, theirs))(*inputs))
    assert_only_shards(sizes)
    assert found[0].sharding.shard_shape(found[0].shape) == (5, 4, 3)


@each_axis_type
def test_batch_groups_of_a_sharded_batch(kind):
    ours, theirs = general(window_strides=(1,), padding="SAME", batch_group_count=2)
    inputs = arrays([(6, 2, 5), (4, 2, 3)])
    found = jax.jit(partial(derivatives, ours))(*placed(line(kind), inputs, (P("d"), P())))
    assert_close(found, jax.jit(partial(derivatives, theirs))(*inputs), 1e-4)


def test_out_sharding():
    ours, _, shapes = BATCHED["transposed"]
    mesh, spec = line(AxisType.Explicit), P(None, None, "d")
    inputs = placed(mesh, arrays(shapes), by_batch(shapes))
    with set_mesh(mesh):
        assert jax.typeof(ours(*inputs, out_sharding=spec)).sharding.spec == spec
        found = jax.jit(partial(derivatives, partial(ours, out_sharding=spec)))(*inputs)
    assert_close(found, expected("transposed"), 1e-4)


def test_forward_mode_and_transposes_of_shard_map():
    ours, theirs, shapes = BATCHED["transposed"]
    mapped = jax.shard_map(ours, mesh=line(), in_specs=by_batch(shapes), out_specs=P("d"))
    assert_close(*(jax.jit(partial(linearisations, f))(*arrays(shapes)) for f in (mapped, theirs)))
