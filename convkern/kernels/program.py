"""What a kernel family hands on: kernels to compile, and how to launch them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from convkern.problems.dtypes import DType
from convkern.problems.sizes import ceil_div, round_up
from convkern.problems.target import Pipe, Target

WORKSPACE_ALIGNMENT = 256
TENSOR_MAP_BYTES = 128


@dataclass(frozen=True)
class Sweep:
    """Where an im2col copy puts the corner of a window. Each pair is across, then down.

    The corner goes from `lower` in `strides` while it is under the image's size plus `upper`.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class TensorMap:
    """An array as Hopper's copy engine sees it, innermost axis first. Outside it lie zeros.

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
    """Its extent along each axis; or, with a sweep, its channels and pixels."""
    sweep: Sweep | None = None

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        outer = zip(self.shape[1:], self.strides, strict=True)
        return self.shape[0] * self.dtype.itemsize + sum((n - 1) * stride for n, stride in outer)


@dataclass(frozen=True)
class Work:
    """What a main loop asks of its pipe."""

    pipe: Pipe
    multiply_adds: int
    """All that it issues, on the padding of its tiles too."""
    balance: float
    """The mean load of a multiprocessor, as a share of the largest."""
    products: int = 1
    """For each product of the problem."""

    @staticmethod
    def of_blocks(pipe: Pipe, blocks: int, each: int, target: Target) -> "Work":
        """For blocks that all issue the same number of multiply-adds."""
        slots = ceil_div(blocks, target.multiprocessors) * target.multiprocessors
        return Work(pipe, blocks * each, blocks / slots if slots else 1)


@dataclass(frozen=True)
class Launch:
    """One kernel of a program. It takes one structure: maps, addresses, scalars, then sizes."""

    template: str
    """A path under `templates/`. The kernel is named after the file."""
    constants: Mapping[str, object]
    """The template's variables."""
    arrays: Mapping[str, str]
    """For each address among the kernel's arguments, its array or workspace buffer."""
    blocks: int
    threads: int
    shared_bytes: int = 0
    scalars: tuple[str, ...] = ()
    """The names of the call's float32 scalars that the kernel takes."""
    wide: bool = False
    """Whether offsets and indices need 64 bits."""
    maps: Mapping[str, TensorMap] = field(default_factory=dict)
    cluster: int = 1
    """How many neighbouring blocks run together, and reach each other's shared memory."""
    early: bool = False
    """Whether the kernel calls `follow_earlier_kernels`, and so may start before they end."""
    work: Work | None = None
    """None for all but the kernels that do the problem's multiplying."""
    summation: Hashable = None
    """All that decides its roundings, beside the problem: the math mode and the order of its sums.
    None if it only moves values, or if an earlier launch speaks for it."""

    @property
    def name(self) -> str:
        return self.template.rpartition("/")[2].removesuffix(".cu")

    @property
    def is_fallback(self) -> bool:
        return bool(self.constants.get("guarded"))


@dataclass(frozen=True)
class Program:
    """Launches that run in order on one stream."""

    launches: tuple[Launch, ...] = ()
    buffers: Mapping[str, int] = field(default_factory=dict)
    """The bytes of each workspace buffer. They start out holding anything."""

    def __add__(self, later: "Program") -> "Program":
        buffers = {name: max(n, self.buffers.get(name, 0)) for name, n in later.buffers.items()}
        return Program(self.launches + later.launches, {**self.buffers, **buffers})

    def without_repeats(self) -> "Program":
        """Leaves out each pre-pass whose target still holds what it would write."""
        launches, holders = [], dict[str, Launch]()
        for launch in self.launches:
            if (target := launch.arrays.get("target")) is None or holders.get(target) != launch:
                launches.append(launch)
            if target:
                holders[target] = launch
        return Program(tuple(launches), self.buffers)

    @property
    def summation(self) -> list[Hashable]:
        """Two programs of one problem give the same bits if this is the same."""
        return [launch.summation for launch in self.launches if launch.summation is not None]

    def fits(self, target: Target) -> bool:
        return all(each.shared_bytes <= target.block_shared_bytes for each in self.launches)

    @property
    def may_write_twice(self) -> bool:
        """Whether a fallback may follow, which needs an addend that `out` has not overwritten."""
        return any(launch.is_fallback for launch in self.launches)

    @property
    def buffer_offsets(self) -> dict[str, int]:
        """Where each buffer starts in the one workspace allocation."""
        offsets, end = {}, 0
        for name, size in self.buffers.items():
            offsets[name] = end
            end += int(round_up(size, WORKSPACE_ALIGNMENT))
        return offsets

    @property
    def workspace_bytes(self) -> int:
        return int(sum(round_up(size, WORKSPACE_ALIGNMENT) for size in self.buffers.values()))
