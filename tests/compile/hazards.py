"""What ptxas must not do to a kernel, and has been seen to."""

import re

WIDTHS = {r"\.128|M88\.4": 4, r"\.64|WIDE|CS2R": 2, "": 1}
"""The registers that an instruction writes, by what its name has in it."""


def overwritten_operands(instructions):
    """The instructions that write a register of A while a wgmma may still be reading it."""
    in_flight, found = set(), []
    for each in instructions:
        if each.opcode == "HGMMA":
            if a := re.fullmatch(r"R(\d+)", each.operands[1]):
                in_flight |= {int(a[1]) + i for i in range(4)}
        elif "DEPBAR.LE gsb0, 0x0" in each.text:
            in_flight = set()
        elif written := re.match(r"(?:@\S+ )?(\S+) (?:P\w+, )?R(\d+),", each.text):
            width = next(n for name, n in WIDTHS.items() if re.search(name, written[1]))
            if in_flight & {int(written[2]) + i for i in range(width)}:
                found.append(each)
    return found
