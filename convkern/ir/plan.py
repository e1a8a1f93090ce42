"""Launches as plain data: all that running, replaying or exporting them takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from convkern.ir.dim import round_up
from convkern.ir.dtype import DType

TENSOR_MAP_BYTES = 128
WORKSPACE_ALIGNMENT = 256


@dataclass(frozen=True)
class Im2col:
    """Where an im2col load puts the corner of a window. The innermost axis comes first.

    The corner goes from `lower` in `strides` while it is under the image's size plus `upper`.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class TensorMap:
    """An array as TMA sees it, innermost axis first. Outside it lie zeros.

    A box lands in shared memory as lines of `box[0]` elements, with the swizzle of that width.
    float32 is rounded to TF32 on the way.
    """

    array: str
    dtype: DType
    start: int
    """In bytes from the array's address."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of all axes but the first."""
    box: tuple[int, ...]
    """Its extent along each axis; or, for im2col, its channels and pixels."""
    im2col: Im2col | None = None

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        outer = zip(self.shape[1:], self.strides, strict=True)
        return self.shape[0] * self.dtype.itemsize + sum((n - 1) * stride for n, stride in outer)


@dataclass(frozen=True)
class Kernel:
    """One launch. Its one argument is a structure of maps, addresses, scalars and then sizes."""

    name: str
    source: str = field(repr=False)
    blocks: int
    threads: int
    shared_bytes: int
    cluster: int
    pdl: bool
    maps: tuple[TensorMap, ...]
    arrays: tuple[str, ...]
    offsets: tuple[int, ...]
    """What is added to the address of each array."""
    scalars: tuple[tuple[str, DType], ...]
    sizes: tuple[int, ...]
    wide: bool
    """Whether the sizes have 64 bits."""

    def renamed(self, names: Mapping[str, str]) -> "Kernel":
        maps = tuple(replace(each, array=names.get(each.array, each.array)) for each in self.maps)
        return replace(self, maps=maps, arrays=tuple(names.get(each, each) for each in self.arrays))


@dataclass(frozen=True)
class LaunchPlan:
    """Kernels that run in order on one stream, with one allocation of workspace."""

    kernels: tuple[Kernel, ...] = ()
    buffers: Mapping[str, range] = field(default_factory=dict)
    """The bytes of the workspace that each buffer takes."""

    @property
    def workspace_bytes(self) -> int:
        end = max((buffer.stop for buffer in self.buffers.values()), default=0)
        return round_up(end, WORKSPACE_ALIGNMENT)

    def renamed(self, names: Mapping[str, str]) -> "LaunchPlan":
        """The same launches on other arrays."""
        buffers = {names.get(name, name): buffer for name, buffer in self.buffers.items()}
        return LaunchPlan(tuple(kernel.renamed(names) for kernel in self.kernels), buffers)

    def then(self, later: "LaunchPlan") -> "LaunchPlan":
        """One plan after the other. The later one takes over the workspace."""
        later = later.renamed({name: f"{name} {len(self.kernels)}" for name in later.buffers})
        return LaunchPlan(self.kernels + later.kernels, {**self.buffers, **later.buffers})
