"""The examples in the docs, run with nothing installed but what their page asks for."""

import re

from tests.gpu.processes import ROOT, output_of
from tests.installation import closure, install


def distributions_for(page, cuda=None):
    """What the page's line "Install ..." brings, or the README's if it has none.

    `cuda` is the extra that suits the driver, and None where there is no GPU.
    """
    line = re.search(r"^Install .*", (ROOT / page).read_text(), re.MULTILINE)
    offered = re.findall(r"`(\w+\[.*?\])`", line[0]) if line else [f"convkern[{cuda or ''}]"]
    suitable = [each for each in offered if set(re.findall(r"\bcuda\d+", each)) <= {cuda}]
    return closure("convkern", *suitable)


def example(page):
    """All of a page's code."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    return "".join(blocks)


def run_with_only(distributions, code, folder):
    """What the code prints in a new environment. It must succeed, and reach its end."""
    output = output_of(install(folder, distributions), "-E", "-c", code + "\nprint('finished')")
    assert "finished" in output
    return output
