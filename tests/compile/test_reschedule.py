"""The machine-code pass: what it rewrites, what it leaves, and what its check refuses."""

import random
import re
from functools import cache
from itertools import pairwise

import pytest

from convkern.arch.target import H100, TARGETS
from convkern.ir.dtype import DType
from convkern.jit import reschedule
from convkern.jit.cache import cubins
from convkern.jit.compiler import compile_cubin
from convkern.jit.elf import sections
from convkern.jit.reschedule import CODE, kernel_of, rescheduled, rewrite
from convkern.jit.reschedule.encoding import BAR, INSTRUCTION_BYTES, LDGSTS, Kind, decode
from convkern.jit.reschedule.loop import find_loop
from convkern.jit.reschedule.verify import WrongRewrite, verify
from convkern.jit.sass import bank_conflicts, instruction_mix, listing_of, main_loop, parse
from tests.compile.test_kernels import VARIED, WIDE, layer, sources, wgrad
from tests.compile.test_nvrtc_versions import run

PROBLEMS = {
    "product": WIDE["sgemm"](DType.FLOAT32),
    "ragged product": VARIED["ragged product"](DType.FLOAT32),
    "convolution": WIDE["alexnet4"](DType.FLOAT32),
    "12 by 8 sums": layer(128, 3, 231, 96, 11, stride=4, activation="gelu")(DType.FLOAT32),
    "wgrad in runs": wgrad(WIDE["overfeat5"](DType.FLOAT32)),
}
SM_90 = H100.architecture


@cache
def compiled(name):
    """As ptxas leaves it."""
    return compile_cubin(sources(PROBLEMS[name])["simt_gemm"], SM_90).image


def listing(image):
    return parse(listing_of(image, "--print-code"))


def with_word(image, index, word):
    at = sections(image)[CODE].start + index * INSTRUCTION_BYTES
    return image[:at] + word.to_bytes(INSTRUCTION_BYTES, "little") + image[at + INSTRUCTION_BYTES :]


@pytest.mark.parametrize("name", PROBLEMS)
def test_only_the_loop_changes_and_it_has_fewer_conflicts_and_no_loads_in_a_row(name):
    before, after = listing(compiled(name)), listing(rescheduled(compiled(name), SM_90))
    old, new = main_loop(before), main_loop(after)
    assert instruction_mix(new) == instruction_mix(old)
    assert len(bank_conflicts(new)) < 0.6 * len(bank_conflicts(old))
    loads = [each.address for each in new if each.opcode == "LDS" and each.predicate is None]
    assert sum(b - a == INSTRUCTION_BYTES for a, b in pairwise(loads)) <= 4
    changed = [a.address for a, b in zip(before, after, strict=True) if a != b]
    assert old[0].address - INSTRUCTION_BYTES <= min(changed) < max(changed) <= old[-1].address


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_registers_are_read_as_nvdisasm_reads_them(name):
    """Outside the loop, the pass may take an instruction to read more than it does."""
    image = compiled(name)
    for operation, instruction in zip(kernel_of(image), listing(image), strict=True):
        named = sorted(map(int, re.findall(r"\bR(\d+)\b", instruction.text)))
        found = [each.start for each in (*operation.sources, operation.result) if each]
        if operation.kind is Kind.UNKNOWN:
            assert set(named) <= set(found), instruction.text
        else:
            assert sorted(found) == named, instruction.text
        if operation.result:
            assert f"R{operation.result.start}" in instruction.operands[:2], instruction.text
        if instruction.opcode == "BRA":
            assert instruction.address + operation.jump * INSTRUCTION_BYTES == instruction.target


def test_the_cache_holds_the_rewritten_kernel():
    (cubin,) = cubins([sources(PROBLEMS["product"])["simt_gemm"]], SM_90)
    assert cubin.image == rescheduled(compiled("product"), SM_90) != compiled("product")


@pytest.mark.parametrize("version", ["oldest", "newest"])
def test_the_loops_of_other_compilers_are_rewritten_too(version):
    script = (
        "import sys; from convkern.jit import compiler, reschedule;"
        "image = compiler.compile_cubin(sys.stdin.read(), 'sm_90a').image;"
        "print(reschedule.rescheduled(image, 'sm_90a') != image)"
    )
    result = run(version, script, source=sources(PROBLEMS["product"])["simt_gemm"])
    assert result.stdout.strip() == "True", result.stderr


@pytest.mark.parametrize(
    ("problem", "target"),
    [
        pytest.param(PROBLEMS["product"], TARGETS[80], id="another GPU"),
        pytest.param(VARIED["stem"](DType.FLOAT32), H100, id="branches in the loop"),
        pytest.param(VARIED["grouped"](DType.FLOAT64), H100, id="float64"),
    ],
)
def test_other_kernels_stay_as_they_are(problem, target):
    for source in sources(problem, target).values():
        image = compile_cubin(source, target.architecture).image
        assert rescheduled(image, target.architecture) == image


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda bits: bits ^ 0x1FF, id="an unknown opcode"),
        pytest.param(lambda bits: bits & ~(7 << 12), id="a predicate"),
        pytest.param(lambda bits: bits | 1 << 80, id="flushing to zero"),
        pytest.param(lambda bits: bits ^ 1 << 64, id="another sum"),
        pytest.param(lambda bits: bits & ~(15 << 105), id="a stall of zero"),
    ],
)
def test_a_loop_with_one_strange_product_stays_as_it_is(spoil):
    loop = find_loop(kernel_of(compiled("product")))
    at = middle(loop.body, Kind.PRODUCT)
    image = with_word(compiled("product"), loop.start + at, spoil(loop.body[at].bits))
    assert rescheduled(image, SM_90) == image


def test_a_register_that_is_read_after_the_loop_is_no_scratch():
    kernel = kernel_of(compiled("product"))
    loop = find_loop(kernel)
    product, register = loop.body[middle(loop.body, Kind.PRODUCT)], max(loop.scratch)
    kernel[loop.start + len(loop.body)] = decode(product.encoded([register] * 4, product.control))
    assert register not in find_loop(kernel).scratch


def test_a_rewrite_that_fails_the_check_is_not_used(monkeypatch):
    monkeypatch.setattr(reschedule, "rewrite", lambda loop: rewrite(loop)[::-1])
    assert rescheduled(compiled("product"), SM_90) == compiled("product")


@cache
def rewritten():
    loop = find_loop(kernel_of(compiled("convolution")))
    return loop, [*map(decode, rewrite(loop))]


def middle(operations, kind, wanted=lambda operation: True):
    places = [at for at, each in enumerate(operations) if each.kind is kind and wanted(each)]
    return places[len(places) // 2]


def control(operations, at, **changes):
    operation = operations[at]
    operations[at] = decode(operation.with_control(operation.control._replace(**changes)))


def reorder_a_sum(operations):
    """Two products of one accumulator trade factors. Nothing but the rounding would differ."""
    at = middle(operations, Kind.PRODUCT)
    same = (
        i for i in range(at + 1, len(operations)) if operations[i].result == operations[at].result
    )
    other = next(same)
    operations[at], operations[other] = operations[other], operations[at]


def move_a_load_before_the_barrier(operations):
    barrier = next(at for at, each in enumerate(operations) if each.opcode == BAR)
    load = next(at for at in range(barrier, len(operations)) if operations[at].kind is Kind.LOAD)
    operations.insert(barrier, operations.pop(load))


def load_from_elsewhere(operations):
    at = middle(operations, Kind.LOAD)
    operations[at] = decode(operations[at].bits ^ 16 << 40)


def forget_a_wait(operations):
    control(operations, middle(operations, Kind.PRODUCT, lambda each: each.control.waits), waits=0)


def wait_for_the_wrong_load(operations):
    at = middle(operations, Kind.LOAD)
    control(operations, at, write_scoreboard=1)


def forget_a_scoreboard(operations):
    at = middle(operations, Kind.FENCE, lambda each: each.opcode == LDGSTS)
    control(operations, at, read_scoreboard=7)


def never_wait_for_the_copies_sources(operations):
    for at in range(2, len(operations) - 1):
        if operations[at].opcode != BAR:
            control(operations, at, waits=operations[at].control.waits & ~2)


def hurry_the_addressing(operations):
    """The uniform arithmetic at the top loses the products that filled its latencies."""
    first = next(
        at for at, each in enumerate(operations) if each.kind is Kind.ADDRESSING and each.result
    )
    operations[2:first] = sorted(operations[2:first], key=lambda each: each.kind is Kind.PRODUCT)


def keep_every_factor_cached(operations):
    for at, each in enumerate(operations):
        if each.kind is Kind.PRODUCT:
            control(operations, at, reuse=3)


def not_wait_at_the_barrier(operations):
    control(
        operations, next(at for at, each in enumerate(operations) if each.opcode == BAR), waits=0
    )


BREAKAGES = [
    (reorder_a_sum, "computes something else"),
    (move_a_load_before_the_barrier, "computes something else"),
    (load_from_elsewhere, "computes something else"),
    (forget_a_wait, "in flight"),
    (wait_for_the_wrong_load, "in flight"),
    (forget_a_scoreboard, "wrong scoreboard"),
    (never_wait_for_the_copies_sources, "in flight|a wait of the original"),
    (hurry_the_addressing, "used too soon"),
    (keep_every_factor_cached, "stale operand|stays cached"),
    (not_wait_at_the_barrier, "a late load"),
    (lambda operations: control(operations, 0, stall=1), "starts too soon"),
    (lambda operations: control(operations, 1, waits=0), "does not wait"),
    (lambda operations: control(operations, -1, waits=0), "does not wait"),
    (lambda operations: control(operations, -1, stall=1), "ends too soon"),
    (lambda operations: control(operations, 500, stall=13), "has no meaning"),
]


@pytest.mark.parametrize(("spoil", "fault"), BREAKAGES)
def test_a_broken_rewrite_fails_the_check(spoil, fault):
    loop, right = rewritten()
    verify(loop, [each.bits for each in right])
    spoil(broken := list(right))
    with pytest.raises(WrongRewrite, match=fault):
        verify(loop, [each.bits for each in broken])


@pytest.mark.parametrize("seed", range(20))
def test_any_one_wrong_register_fails_the_check(seed):
    loop, right = rewritten()
    rng, words = random.Random(seed), [each.bits for each in right]
    kind = rng.choice([Kind.PRODUCT, Kind.LOAD, Kind.FENCE, Kind.ADDRESSING])
    at = rng.choice([i for i, each in enumerate(right) if i and each.kind is kind and each.fields])
    words[at] ^= 1 << rng.choice(right[at].fields) + rng.randrange(7)
    with pytest.raises(WrongRewrite):
        verify(loop, words)
