"""What ptxas must not do to a kernel, and has been seen to."""

import re


def overwritten_operands(instructions):
    """The instructions that write a register of A while a wgmma may still be reading it."""
    in_flight, found = set(), []
    for each in instructions:
        registers = [int(n) for n in re.findall(r"(?<!U)R(\d+)", each.text)]
        if "HGMMA" in each.text:
            in_flight |= (
                {registers[1] + i for i in range(4)}
                if ", R" in each.text.split("gdesc")[0]
                else set()
            )
        elif "DEPBAR.LE gsb0, 0x0" in each.text:
            in_flight = set()
        elif written := re.match(r"(?:@\S+ )?(\S+) (?:P\w+, )?R(\d+),", each.text):
            width = (
                4
                if re.search(r"\.128|M88\.4", written[1])
                else 2
                if re.search(r"\.64|WIDE|CS2R", written[1])
                else 1
            )
            if in_flight & {int(written[2]) + i for i in range(width)}:
                found.append(each)
    return found
