"""What a kernel family hands on: kernels to compile, and how to launch them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from convkern.arch.target import Pipe, Target
from convkern.ir.dim import Dim, by_value, ceil_div, round_up
from convkern.ir.dtype import DType
from convkern.ir.plan import WORKSPACE_ALIGNMENT, TensorMap


@dataclass(frozen=True)
class Work:
    """What a mainloop asks of its pipe."""

    pipe: Pipe
    multiply_adds: int
    """All that it issues, on the padding of its tiles too."""
    balance: float
    """The mean load of a multiprocessor, as a share of the largest."""
    products: int = 1
    """The products that it issues for each of the problem's: 3 under FP16x3 and 3xTF32."""

    @staticmethod
    def of_blocks(pipe: Pipe, blocks: Dim, each: Dim, target: Target) -> "Work":
        """The work of blocks that all issue the same number of multiply-adds."""
        blocks, each = int(blocks), int(each)
        slots = ceil_div(blocks, target.multiprocessors) * target.multiprocessors
        return Work(pipe, blocks * each, blocks / slots if slots else 1)

    def scaled(self, share: float) -> "Work":
        """What is left if a mainloop skips all but this share of its k-tiles."""
        return replace(self, multiply_adds=round(self.multiply_adds * share))


@dataclass(frozen=True)
class Launch:
    """One kernel of a program. `jit.render` turns it into a `Kernel`."""

    template: str
    """A path under `templates/`. The kernel is named after the file."""
    constants: Mapping[str, object]
    """The template's variables."""
    arrays: Mapping[str, str]
    """For each address among the kernel's arguments, its array or workspace buffer. A pre-pass
    calls the one that it writes "target"."""
    blocks: Dim
    threads: Dim
    shared_bytes: Dim = 0
    scalars: Mapping[str, DType] = field(default_factory=dict)
    """The call's numbers that the kernel takes."""
    wide: bool = False
    """Whether offsets and indices need 64 bits."""
    is_loose: bool = False
    """Whether it takes at run time all that its template has `loosened`, and so serves many shapes.
    Unlike with dynamic sizes, all that was decided for this shape stays as it is."""
    may_be_loose: bool = False
    """Whether that would cost it only a microsecond or so."""
    maps: Mapping[str, TensorMap] = field(default_factory=dict)
    cluster: int = 1
    """How many neighbouring blocks run together, and reach each other's shared memory."""
    pdl: bool = False
    """Programmatic dependent launch: it calls `pdl_sync`, so may start before the last ends."""
    overlaps: bool = False
    """Whether it waits only at its end, as the launch before has waited for all that it needs."""
    offsets: Mapping[str, int] = field(default_factory=dict)
    """The bytes from the start of an array or buffer to what the kernel takes for that."""
    work: Work | None = None
    """What its mainloop does, or None if it does none of the problem's multiplying."""
    partial_tile: tuple[Dim, Dim] | None = None
    """The tile of a mainloop that leaves all of the output to its split-K reduction."""
    summation: Hashable = None
    """All that decides its roundings, beside the problem: the math mode and the order of its sums.
    None if it only moves values, or if an earlier launch speaks for it."""

    @property
    def name(self) -> str:
        return self.template.rpartition("/")[2].removesuffix(".cu")


@dataclass(frozen=True)
class Program:
    """Launches that run in order on one stream."""

    launches: tuple[Launch, ...] = ()
    buffers: Mapping[str, Dim] = field(default_factory=dict)
    """The bytes of each workspace buffer. They start out holding anything."""

    def __add__(self, later: "Program") -> "Program":
        buffers = {name: max(n, self.buffers.get(name, 0)) for name, n in later.buffers.items()}
        return Program(self.launches + later.launches, {**self.buffers, **buffers})

    def without_repeats(self) -> "Program":
        """Leaves out each pre-pass whose target still holds what it would write."""
        launches, holders, is_repeat = [], dict[str | None, Launch](), False
        for launch in self.launches:
            target, follows_a_repeat = launch.arrays.get("target"), is_repeat
            is_repeat = target is not None and holders.get(target) == launch
            holders[target] = launch
            if not is_repeat:
                launches.append(replace(launch, overlaps=False) if follows_a_repeat else launch)
        return Program(tuple(launches), self.buffers)

    def moved(self, offsets: Mapping[str, int]) -> "Program":
        """The same launches, so many bytes further on in some arrays."""

        def of(launch: Launch) -> dict[str, int]:
            names = *launch.arrays.values(), *(each.array for each in launch.maps.values())
            totals = {name: launch.offsets.get(name, 0) + offsets.get(name, 0) for name in names}
            return {name: total for name, total in totals.items() if total}

        return Program(
            (*(replace(each, offsets=of(each)) for each in self.launches),), self.buffers
        )

    def loosened(self) -> "Program":
        """The same bits from kernels that the other layers of a model may share."""
        launches = (
            replace(each, is_loose=True) if each.may_be_loose else each for each in self.launches
        )
        return Program((*launches,), self.buffers)

    def with_reduction_of(self, other: "Program") -> "Program | None":
        """This program with the last launch of its twin for another output type, if that launch is
        a reduction and nothing else stores the output."""
        *earlier, last = self.launches
        stores = any("out" in each.arrays and not each.partial_tile for each in earlier)
        own, others = (
            (each.summation, each.buffers, [launch.partial_tile for launch in each.launches])
            for each in (self, other)
        )
        if last.work or stores or own != others:
            return None
        return Program((*earlier, other.launches[-1]), self.buffers)

    @property
    def summation(self) -> list[Hashable]:
        """Two programs of one problem give the same bits if this is the same."""
        return [by_value(each.summation) for each in self.launches if each.summation is not None]

    def fits(self, target: Target) -> bool:
        return all(each.shared_bytes <= target.block_shared_bytes for each in self.launches)

    @property
    def workspace_bytes(self) -> int:
        return sum(round_up(int(size), WORKSPACE_ALIGNMENT) for size in self.buffers.values())
