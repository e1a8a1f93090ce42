"""The machine-code pass: schedules `simt_gemm`'s mainloop for sm_90 again, after ptxas.

It orders the products (`products`), spaces the loads among them (`issue`), allocates the registers
(`registers`) and writes the control codes (`control`). The loop keeps its instructions and its
length, and is used only once `verify` has shown that it computes the same.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path

from convkern.jit.elf import sections
from convkern.jit.reschedule.control import assemble
from convkern.jit.reschedule.dataflow import graph_of
from convkern.jit.reschedule.encoding import INSTRUCTION_BYTES, Operation, decode
from convkern.jit.reschedule.issue import Spacing, schedule
from convkern.jit.reschedule.loop import Loop, NotUnderstood, find_loop
from convkern.jit.reschedule.products import ordered_products
from convkern.jit.reschedule.registers import allocate
from convkern.jit.reschedule.verify import WrongRewrite, verify
from convkern.jit.storage import digest

CODE = ".text.simt_gemm"
LINGERINGS = (32, 0)
SPACINGS = (Spacing(46, 8), Spacing(30, 16), Spacing(30, 8), Spacing(22, 4), Spacing(10, 4))
"""Of each, the first that the registers suffice for is taken."""


def rescheduled(image: bytes, architecture: str) -> bytes:
    """The cubin with its mainloop rewritten, or as it is if the pass cannot vouch for that."""
    if architecture.rstrip("a") == "sm_90" and CODE.encode() in image:
        with suppress(NotUnderstood, WrongRewrite):
            loop = find_loop(kernel_of(image))
            verify(loop, words := rewrite(loop))
            first = sections(image)[CODE].start + (loop.start - 1) * INSTRUCTION_BYTES
            code = b"".join(word.to_bytes(INSTRUCTION_BYTES, "little") for word in words)
            return image[:first] + code + image[first + len(code) :]
    return image


@cache
def revision() -> str:
    """A part of each kernel's key in the cache, so that no loop outlives the pass that wrote it."""
    return digest(*(path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel_of(image: bytes) -> list[Operation]:
    places = sections(image)
    if CODE not in places:
        raise NotUnderstood("this is another kernel")
    if any(image[places.get(prefix + CODE, slice(0))] for prefix in (".rel", ".rela")):
        raise NotUnderstood("the loader is to fill addresses into the code")
    code = image[places[CODE]]
    words = (code[at : at + INSTRUCTION_BYTES] for at in range(0, len(code), INSTRUCTION_BYTES))
    return [decode(int.from_bytes(word, "little")) for word in words]


def rewrite(loop: Loop) -> list[int]:
    """The instruction before the loop and the new loop, unchecked."""
    nodes = graph_of(loop)
    products = ordered_products(nodes)
    for spacing in SPACINGS:
        cycles = schedule(nodes, products, spacing)
        for lingering in LINGERINGS:
            if registers := allocate(list(cycles), lingering):
                return assemble(loop, cycles, registers)
    raise NotUnderstood("the new order needs more registers than the loop has")
