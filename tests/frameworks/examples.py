"""The examples in the docs."""

import re
import sys

from tests.gpu.processes import ROOT, output_of


def run_example(page):
    """In a process of its own, which must succeed."""
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return output_of(sys.executable, "-c", code + "print('finished')")
