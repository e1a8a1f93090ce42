"""A kernel that is shared among sizes gives the bits of the one that it stands in for."""

import pytest

from convkern.arch.target import H100
from convkern.jit.render import render
from tests.emulated.emulator import SMALL, emulate
from tests.sharing_cases import CALLS, one_of_each_kind

WITH_TAILS = "float32, with many tiles", "bfloat16", "a weight gradient"


@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, H100) for name in CALLS), *((name, SMALL) for name in WITH_TAILS)],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_same_bits(name, target):
    function, arguments = CALLS[name]()
    for algorithm, _, shared in one_of_each_kind(function, arguments, target):
        assert all(render(each).sizes for each in shared.launches if each.work), algorithm
        first, second = (
            emulate(function, **arguments, target=target, pick=algorithm, size_class=size_class)
            for size_class in (None, -1)
        )
        assert first.tobytes() == second.tobytes(), algorithm
