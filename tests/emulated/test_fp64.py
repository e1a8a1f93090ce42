"""float64 on tensor cores, built for the CPU."""

import pytest

from convkern.arch.target import H100, TARGETS
from tests.candidates import by_family, candidates_for
from tests.emulated.emulator import check
from tests.fp64_cases import FP64, ragged_product


def offered(case, target=H100):
    families = by_family(candidates_for(target, case.function, **case.arguments()))
    return families.get("Sm80Mma", [])


@pytest.mark.parametrize("name", FP64)
def test_geometry(name):
    case = FP64[name]()
    check(case, pick=next(each for each in offered(case) if each.split_k == 1))


def test_the_largest_tile():
    case = ragged_product()
    check(case, pick=max(offered(case), key=lambda each: (min(each.tile), -each.split_k)))


def test_split_k():
    case = FP64["a product, both transposed"]()
    splits = (each for each in offered(case) if each.split_k > 1)
    check(case, pick=next(each for each in splits if not each.cluster_reduction))


@pytest.mark.parametrize("name", ["a stem", "wgrad, channels first"])
def test_a_shared_kernel_gives_the_same_bits(name):
    case = FP64[name]()
    check(case, pick=next(each for each in offered(case) if each.split_k == 1), size_class=-1)


def test_only_gpus_with_fast_float64_tensor_cores_are_offered_them():
    case = ragged_product()
    assert [name for name, target in TARGETS.items() if offered(case, target)] == [80, 90, 100]
