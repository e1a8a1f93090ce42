"""Where the demo computes. Either machine takes calls on NumPy arrays, and gives NumPy results."""

import time
from typing import Any

from convkern.cli.demo.check import plain_sum
from convkern.layers import LayerCall
from convkern.runtime import driver, timer
from convkern.runtime.libraries import Array


class OnGpu:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._device = driver.device(cupy.cuda.Device().id)
        self.description = self._device.target.name

    def compute(self, call: LayerCall) -> Array:
        return self._uploaded(call).run().get()

    def reference(self, call: LayerCall) -> Array:
        return call.run()

    def seconds(self, call: LayerCall) -> float:
        stream = self._cupy.cuda.get_current_stream().ptr
        (timing,) = timer.measure([self._uploaded(call).run], self._device, stream)
        return timing.seconds

    def rate(self, flops_per_second: float) -> str:
        peak = self._device.target.fma_flops_per_second
        return (
            f"{flops_per_second / 1e12:.2f} TFLOP/s, "
            f"{flops_per_second / peak:.1%} of the FMA peak of {peak / 1e12:.1f}"
        )

    def _uploaded(self, call: LayerCall) -> LayerCall:
        return call.on(*map(self._cupy.asarray, call.arrays))


class OnCpu:
    def __init__(self, reason: str) -> None:
        self.description = f"CPU. {reason}"

    def compute(self, call: LayerCall) -> Array:
        return call.run()

    def reference(self, call: LayerCall) -> Array:
        return plain_sum(call)

    def seconds(self, call: LayerCall) -> float:
        began = time.perf_counter()
        call.run()
        return time.perf_counter() - began

    def rate(self, flops_per_second: float) -> str:
        return f"{flops_per_second / 1e9:.2f} GFLOP/s"


Machine = OnGpu | OnCpu


def find_machine() -> Machine:
    if not driver.gpu_count():
        return OnCpu("No GPU was found: one needs its driver, and convkern[cuda12] or [cuda13].")
    try:
        import cupy
    except ImportError:
        extra = "cuda13" if driver.call("cuDriverGetVersion") >= 13000 else "cuda12"
        return OnCpu(f"There is a GPU, but no CuPy to use it with: install convkern[{extra}].")
    return OnGpu(cupy)
