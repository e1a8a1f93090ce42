"""A GPU that runs nothing, and algorithms whose times and faults are made up."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace

from convkern import Algorithm
from convkern.arch.target import H100
from convkern.ir.dim import is_static
from convkern.ir.dtype import DType
from convkern.ir.program import Launch, Program
from convkern.jit.compiler import CompileError
from convkern.jit.render import lower
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.runners import HostRunner
from convkern.runtime import driver
from convkern.tuning import gpu, heuristic, winners


@dataclass(frozen=True, repr=False)
class Toy(Algorithm):
    name: str
    guess: float = 1e-3
    seconds: float = 1e-3
    workspace: int = 0
    launches: int = 1
    precisions: tuple[str, ...] = ("ieee", "auto", "tf32")
    deterministic: bool = True
    fault: str = ""
    """The step that fails: "compile", "launch", "check" or "crash"."""
    revision: int = 1
    """It changes the source, and not the name."""

    def build(self, problem, target):
        scalars = (
            f"{self.name}_{self.revision}",
            "exact" if is_static(*problem.outputs[0].dims) else "shared",
        )
        launch = Launch(
            "common/delay.cu", {"toy": self}, {}, 1, 1, 0, dict.fromkeys(scalars, DType.FLOAT32)
        )
        return Program((launch,) * self.launches, {"spare": self.workspace})

    def estimate(self, problem, target):
        return self.guess

    def __repr__(self):
        return f"<toy {self.name}>"


@dataclass
class FakeGpu:
    toys: list[Toy]
    target: object = H100
    cache_bytes: int = 1 << 20
    memory_bytes: int = 1 << 30
    capturing: bool = False
    timed: list[list[str]] = field(default_factory=list)
    """The names in each round."""
    ran: list[str] = field(default_factory=list)
    """The name behind each of the caller's calls."""
    in_use = nullcontext

    def is_capturing(self):
        return self.capturing

    def allocate(self, size):
        assert not self.capturing
        if size > self.memory_bytes:
            raise MemoryError("no room")
        return 0

    def load(self, program, names):
        toy = program.launches[0].constants.get("toy")
        if toy and toy.fault == "compile":
            raise CompileError("a made-up error")

        def launch(values, workspace=0):
            if toy and toy.fault == "launch":
                raise driver.DriverError("a made-up error")
            self._last = toy or getattr(self, "_last", None)

        return launch

    def poison(self, address, size):
        pass

    def read(self, address, size):
        if self._last.fault == "crash":
            raise driver.DriverError("a made-up error")
        return bytes([self._last.fault == "check"]) + bytes(size - 1)

    def time(self, calls, samples, sample_seconds):
        toys = [call() or self._last for call in calls]
        self.timed.append([toy.name for toy in toys])
        return [toy.seconds for toy in toys]


def pretend(monkeypatch, folder, *toys):
    """Makes NumPy arrays pass for those of a fake GPU, with an empty cache, in a new process."""
    fake = FakeGpu(list(toys))

    def candidates(problem, target, options):
        allowed = (toy for toy in fake.toys if toy.deterministic or not options.deterministic)
        return [toy for toy in allowed if options.precision in toy.precisions]

    def choose(problem, target, options):
        """As for a shape that has to share its kernels."""
        limit = heuristic.workspace_limit(problem, options)
        fitting = (toy for toy in candidates(problem, target, options) if toy.workspace <= limit)
        favourite = min(fitting, key=lambda toy: toy.guess)
        return favourite, favourite.build(next(problem.size_classes()).dynamic, target)

    class Runner(HostRunner):
        def __init__(self, call, description, device, algorithm, program):
            super().__init__(call, description)
            self.algorithm, self.program, self.plan = algorithm, program, lower(program)

        def run(self, call, addresses):
            fake.ran.append(self.algorithm.name)

    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(folder))
    monkeypatch.setattr(Call, "device", lambda call: 0)
    monkeypatch.setattr(driver, "device", lambda ordinal: SimpleNamespace(target=fake.target))
    monkeypatch.setattr(gpu, "Gpu", lambda ordinal, library: fake)
    monkeypatch.setattr(dispatch, "DeviceRunner", Runner)
    monkeypatch.setattr(heuristic, "candidates", candidates)
    monkeypatch.setattr(heuristic, "choose", choose)
    restart(monkeypatch)
    return fake


def restart(monkeypatch):
    """Forgets what a new process would not know."""
    monkeypatch.setattr(dispatch, "_runners", {})
    monkeypatch.setattr(winners, "_known", {})
