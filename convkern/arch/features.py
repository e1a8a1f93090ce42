"""What each architecture can do. Kernels ask for a feature, and never for a version."""

from typing import NamedTuple

KIB = 1024
WARP = 32
LINE_BYTES, SECTOR_BYTES = 128, 32
"""A cache line, and the least that the L2 cache delivers."""


class Features(NamedTuple):
    """One architecture. Counts are per multiprocessor, and lanes are multiply-adds a cycle."""

    warps: int
    blocks: int
    fma_lanes: int
    mma_lanes: int = 0
    """What `mma.sync` reaches in the 16-bit types, or 0 where it lacks our shapes."""
    wgmma_lanes: int = 0
    """What `wgmma` reaches in the 16-bit types, or 0 where there is none. TMA comes with it."""
    dmma_lanes: int = 0
    """What `mma.sync` reaches in float64, or 0 where the tensor cores are not fast at it."""
    cp_async: bool = True
    stmatrix: bool = False
    pdl: bool = False
    """Programmatic dependent launch."""
    clusters: bool = False
    first_nvrtc: tuple[int, int] = (12, 4)
    """The oldest NVRTC, of those that we allow, that compiles for it."""


_SM90 = Features(64, 32, 128, 1300, 2048, 128, stmatrix=True, pdl=True, clusters=True)
_SM100 = _SM90._replace(mma_lanes=2048, wgmma_lanes=0, dmma_lanes=64, first_nvrtc=(12, 8))
_SM120 = Features(48, 24, 128, 512, stmatrix=True, pdl=True, first_nvrtc=(12, 8))

FEATURES = {
    75: Features(32, 16, 64, cp_async=False),
    80: Features(64, 32, 64, 1024, dmma_lanes=64),
    86: Features(48, 16, 128, 512),
    88: Features(48, 16, 128, 512, first_nvrtc=(13, 0)),
    89: Features(48, 24, 128, 512),
    90: _SM90,
    100: _SM100,
    101: _SM120,
    103: _SM100._replace(dmma_lanes=0, first_nvrtc=(12, 9)),
    107: _SM100._replace(dmma_lanes=0, first_nvrtc=(13, 4)),
    110: _SM120._replace(first_nvrtc=(13, 0)),
    120: _SM120,
    121: _SM120._replace(first_nvrtc=(12, 9)),
}
"""The features of each compute capability. One not listed has those of the last before it."""
