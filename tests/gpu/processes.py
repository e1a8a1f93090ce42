"""Runs commands from the root of the checkout, so that Python finds `tests` and `convkern`."""

import os
import signal
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 120


def output_of(*command):
    """What a command prints. It must succeed, and in time, or it is killed with its children."""
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, f"{output[:4000]}\n...\n{output[-2000:]}"
    return output
