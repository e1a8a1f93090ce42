"""Measurements that need a process of their own."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def report_of(module: str, arguments: Sequence[str], cache: Path) -> Any:
    """The JSON that a module prints, when it is run with its kernels in the folder `cache`."""
    process = subprocess.run(
        [sys.executable, "-m", module, *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"CONVKERN_CACHE_DIR": str(cache)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(process.stdout)
