"""Problems that differ only in some sizes, and so can share a kernel."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

P_co = TypeVar("P_co", covariant=True)


@dataclass(frozen=True)
class Family(Generic[P_co]):
    key: Hashable
    """Equal for all members."""
    shared: P_co
    """This member, with the sizes that vary marked `RunTime`."""
    kernels: int = 6
    """Members get kernels of their own while these stay within this many."""
