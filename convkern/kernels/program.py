"""What a kernel family hands on: kernels to compile, and how to launch them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from convkern.problems.sizes import round_up

WORKSPACE_ALIGNMENT = 256


@dataclass(frozen=True)
class Launch:
    """One kernel of a program. It takes a single structure: addresses, scalars, then sizes."""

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

    @property
    def name(self) -> str:
        return self.template.rpartition("/")[2].removesuffix(".cu")


@dataclass(frozen=True)
class Program:
    """Launches that run in order on one stream."""

    launches: tuple[Launch, ...] = ()
    buffers: Mapping[str, int] = field(default_factory=dict)
    """The bytes of each workspace buffer. They start out holding anything."""

    def __add__(self, later: "Program") -> "Program":
        return Program(self.launches + later.launches, {**self.buffers, **later.buffers})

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
