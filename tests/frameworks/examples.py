"""The examples in the docs."""

import re
import sys

from tests.gpu.processes import ROOT, output_of


def run_example(page):
    """All of a page's code, in a process of its own, which must succeed."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    return output_of(sys.executable, "-c", "".join(blocks) + "print('finished')")
