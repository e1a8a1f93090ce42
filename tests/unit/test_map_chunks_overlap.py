"""Which `out` of `map_chunks` may share memory, or a file, with which other array."""

import itertools
import mmap

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import convkern as ck
from convkern.streaming import mapped
from convkern.streaming.overlap import overlaps_itself

VALUES = np.arange(64.0 * 64).reshape(64, 64)


def negate(x, out):
    ck.map_chunks(np.negative, x, out=out, memory_limit=50_000, devices="cpu")


@pytest.fixture(params=["listed", "unlisted"])
def path(request, tmp_path, monkeypatch):
    """On a system that lists a process's maps, and on one that does not."""
    if request.param == "unlisted":
        monkeypatch.setattr(mapped, "MAPS", tmp_path / "absent")
    np.save(tmp_path / "x.npy", VALUES)
    return tmp_path / "x.npy"


def load(path, mode="r+"):
    return np.load(path, mmap_mode=mode)


def by_one_name(path):
    return load(path, "r"), load(path)


def renamed(path):
    return load(path), load(path.rename(path.with_name("new\nname")))


def linked(path):
    (other := path.with_name("other")).hardlink_to(path)
    maps = load(path), load(other)
    other.unlink()
    return maps


def replaced(path):
    maps = load(path), load(path)
    path.unlink()
    np.save(path, VALUES)
    return maps


def copied_on_write(path):
    return load(path, "c"), load(path)


@pytest.mark.parametrize("maps", [by_one_name, renamed, linked, replaced, copied_on_write])
def test_two_maps_of_one_file_may_overlap_only_slice_for_slice(path, maps):
    x, out = maps(path)
    for source, target in ((x, out.T), (x[:-1], out[1:])):
        with pytest.raises(ValueError, match="out overlaps other slices of x"):
            negate(source, target)
    negate(x, out)
    np.testing.assert_array_equal(x, -VALUES)


def test_maps_at_different_offsets(path):
    start = load(path).offset + VALUES[:32].nbytes
    x, out = load(path), np.memmap(path, VALUES.dtype, "r+", start, (32, 64))
    with pytest.raises(ValueError, match="out overlaps other slices of x"):
        negate(x[1:33], out)
    negate(x[:32], out)
    np.testing.assert_array_equal(x[32:], -VALUES[:32])


def test_an_out_that_is_copied_on_write_changes_no_file(path):
    x, out = load(path), load(path, "c")
    negate(x[:-1], out[1:])
    np.testing.assert_array_equal(out[1:], -VALUES[:-1])


@pytest.mark.parametrize("reduce", [None, "sum"])
def test_two_outs_in_one_file(path, reduce):
    with pytest.raises(ValueError, match=r"out\[0\] overlaps out\[1\]"):
        ck.map_chunks(pytest.fail, VALUES, out=renamed(path), reduce=reduce)


@pytest.mark.skipif(not mapped.MAPS.exists(), reason="the system does not list maps")
@pytest.mark.parametrize("path", ["listed"], indirect=True)
class TestByInode:
    def test_two_files_that_had_one_name_are_apart(self, path):
        x = load(path)
        path.unlink()
        np.save(path, VALUES)
        negate(x[:-1], (out := load(path))[1:])
        np.testing.assert_array_equal(out[1:], -VALUES[:-1])

    def test_maps_that_numpy_has_not_made(self, path):
        with path.open("r+b") as file:
            x, out = (np.frombuffer(mmap.mmap(file.fileno(), 0)) for _ in range(2))
        with pytest.raises(ValueError, match="out overlaps other slices of x"):
            negate(x[:-1], out[1:])


def test_outs_may_interleave():
    both = np.zeros((64, 64, 2))
    ck.map_chunks(lambda p: (p, -p), VALUES, out=(both[..., 0], both[..., 1]), devices="cpu")
    np.testing.assert_array_equal(both, np.stack([VALUES, -VALUES], -1))


def test_overlap_with_itself_is_exact():
    memory, shape = np.zeros(99, np.int16), (2, 3, 2)
    for strides in itertools.product([-4, 0, 1, 2, 3, 6, 10, 12], repeat=3):
        starts = np.sort(np.dot([*np.ndindex(shape)], strides))
        expected = np.diff(starts).min() < memory.itemsize
        assert overlaps_itself(as_strided(memory[40:], shape, strides)) == expected, strides
