"""How threads reach the lines of a softmax (see `templates/softmax/bundle.cuh`)."""

from dataclasses import dataclass
from functools import cached_property

from convkern.arch.features import SECTOR_BYTES, WARP
from convkern.ir.dim import Dim
from convkern.ir.softmax import SoftmaxProblem
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.kernels.addressing import OVERRUN, Leg, Walk


@dataclass(frozen=True)
class Bundles:
    """Vectors run along the finest axis of `out`. A bundle is the lines that one vector touches."""

    problem: SoftmaxProblem
    vector: int = 1

    @staticmethod
    def choices(problem: SoftmaxProblem) -> list["Bundles"]:
        """The widest vectors that tile `out`, then any wider ones that leave ragged ends."""
        widest = VECTOR_BYTES // problem.dtype.itemsize
        layouts = [Bundles(problem, n) for n in (8, 4, 2, 1) if n <= widest]
        even = next(each for each in layouts if each._tiles_out())
        is_ragged = even.vector < widest and not problem.is_inner and problem.length >= 4 * widest
        fits = is_ragged and layouts[0]._starts_aligned(problem.out)
        return [even, layouts[0]] if fits else [even]

    @property
    def finest(self) -> int:
        return -2 if self.problem.is_inner else -1

    @cached_property
    def ragged(self) -> bool:
        return not self._tiles_out()

    @cached_property
    def bundle(self) -> int:
        return self.vector if self.problem.is_inner else 1

    @cached_property
    def bundles(self) -> Dim:
        return self.problem.lines // self.bundle

    @cached_property
    def vectors(self) -> Dim:
        """The most vectors in a bundle."""
        return self.problem.length // (self.vector // self.bundle)

    @property
    def vector_bytes(self) -> int:
        return self.vector * self.problem.dtype.itemsize

    @property
    def words(self) -> int:
        """The registers that one vector of each input takes, once widened."""
        return self.vector * len(self.problem.inputs) * self.problem.accumulator.itemsize // 4

    @property
    def fewest_workers(self) -> int:
        """The workers that a line's ragged ends need, at one element each."""
        return 2 * self.vector - 2 if self.ragged else 1

    @property
    def walk(self) -> Walk:
        """The walk from a bundle's number to where it starts in each tensor."""
        tensors, shape, legs = self.problem.tensors, self.problem.out.dims, list[Leg]()
        for axis in reversed(range(len(shape) - 1)):
            jump = 1 if legs else self.bundle
            moves = tuple(jump * tensor.dim_strides[axis] for tensor in tensors)
            legs.append(Leg(f"axis {axis}", shape[axis] // jump, moves))
        return Walk((0,) * len(tensors), tuple(legs))

    @property
    def wide(self) -> bool:
        ranges = (tensor.byte_range for tensor in self.problem.tensors)
        reach = max(high - low for low, high in ranges) // self.problem.dtype.itemsize
        return reach >= 2**31 - OVERRUN

    def lane_counts(self) -> list[int]:
        """How many bundles a team may take side by side: enough for whole sectors, if it can."""
        if not self.problem.is_inner:
            return [1]
        most = min(1 << (max(int(self.bundles), 1) - 1).bit_length(), WARP)
        side_by_side = max(self.problem.out.shape[-2] // self.vector, 1)
        fewest = min(SECTOR_BYTES // self.vector_bytes, 1 << (side_by_side.bit_length() - 1), most)
        return [lanes for lanes in (1, 2, 4, 8, 16, 32) if fewest <= lanes <= most]

    def is_aligned(self, tensor: Tensor) -> bool:
        """Whether its vectors are whole and aligned wherever those of `out` are."""
        strides = zip(tensor.strides, self.problem.out.strides, strict=True)
        in_step = all((own - of_out) % self.vector == 0 for own, of_out in strides)
        return self.vector == 1 or (in_step and self._starts_aligned(tensor))

    def _starts_aligned(self, tensor: Tensor) -> bool:
        return tensor.strides[self.finest] == 1 and tensor.alignment >= self.vector_bytes

    def _tiles_out(self) -> bool:
        out = self.problem.out
        steps = [*out.strides]
        steps[self.finest] = out.shape[self.finest]
        whole = all(step % self.vector == 0 for step in steps)
        return self.vector == 1 or (whole and self._starts_aligned(out))
