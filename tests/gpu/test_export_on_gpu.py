"""A C program that has only the driver gives the same bits as the plans that it came from."""

import re
from pathlib import Path

import pytest

from convkern.runtime import driver
from tests.export.building import differences, run_program
from tests.export.cases import four_cases
from tests.gpu.memory import POISON, bytes_of, upload

pytestmark = pytest.mark.lengthy


def loaded_libcuda():
    """The driver's own file, as a machine need not have the link that `-lcuda` looks for."""
    return re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]


def test_a_c_program_gives_the_bits_of_the_plans(tmp_path):
    given, expected, lines = {}, {}, []
    for name, on_host in four_cases().items():
        case = on_host.on(upload)
        plan = case.plan()
        plan.export(tmp_path, name)
        inputs = [each.tobytes() for each in on_host.inputs]
        before = driver.device(0).fallbacks()
        results = [bytes_of(each).get().tobytes() for each in case.run(plan)]
        lines.append(f"{name} {driver.device(0).fallbacks() - before}")
        given[name] = inputs + [bytes([POISON]) * len(each) for each in results]
        expected[name] = inputs + results
        assert given[name] != expected[name]
    done = run_program(tmp_path, given, loaded_libcuda())
    wrong = differences(tmp_path, expected)
    assert (done.returncode, wrong) == (0, {}), f"{done.stdout}{done.stderr}{wrong}"
    assert done.stdout.splitlines()[: len(lines)] == lines, "the counts of fallbacks"
