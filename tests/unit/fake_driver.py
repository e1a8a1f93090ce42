"""A driver whose streams, events and clock are simulated. No stream waits for another unasked."""

from collections import defaultdict
from contextlib import nullcontext
from enum import IntEnum
from types import SimpleNamespace

from convkern.arch.target import H100
from convkern.profiler import function_timer
from convkern.runtime import driver, timer

Status = IntEnum("Status", {"CUDA_SUCCESS": 0, "CUDA_ERROR_NOT_READY": 600})
OK = Status.CUDA_SUCCESS
EVENT_SECONDS, LAUNCH_SECONDS, QUEUE = 2e-6, 5e-6, 1024


class FakeDriver:
    def __init__(self, monkeypatch):
        self.now, self.version, self.capturing, self.live_events = 0.0, 13000, False, 0
        self._free_at, self._gate, self._queue = defaultdict(float), 0.0, []
        device = type("Device", (), {"target": H100, "ordinal": 0, "context": 1})()
        device.current, device.attribute = nullcontext, {"L2_CACHE_SIZE": 50 << 20}.get
        delay = SimpleNamespace(launch=lambda values, stream: self.launch(*values, stream))
        monkeypatch.setattr(driver, "bindings", lambda: self)
        monkeypatch.setattr(driver, "device", lambda ordinal: device)
        monkeypatch.setattr(timer, "_delay", lambda device: delay)
        for module in (timer, function_timer):
            monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: self.now))

    def launch(self, seconds, stream=0):
        """Queues work, and returns when that will end. The host blocks while the queue is full."""
        self.now = max([self.now + LAUNCH_SECONDS, *self._queue[-QUEUE : 1 - QUEUE]])
        self._free_at[stream] = max(self._free_at[stream], self.now, self._gate) + seconds
        self._queue.append(self._free_at[stream])
        return self._free_at[stream]

    def cuDeviceGetCount(self):
        return OK, 1

    def cuCtxGetDevice(self):
        return OK, 0

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuStreamIsCapturing(self, stream):
        return OK, self.capturing

    def cuCtxSynchronize(self):
        self.now = max([self.now, *self._free_at.values()])
        return (OK,)

    def cuEventCreate(self, flags):
        self.live_events += 1
        return OK, SimpleNamespace()

    def cuEventDestroy(self, event):
        self.live_events -= 1
        return (OK,)

    def cuEventRecord(self, event, stream):
        event.time = self.launch(EVENT_SECONDS, stream)
        return (OK,)

    def cuEventQuery(self, event):
        return (OK if event.time <= self.now else Status.CUDA_ERROR_NOT_READY,)

    def cuEventSynchronize(self, event):
        self.now = max(self.now, event.time)
        return (OK,)

    def cuEventElapsedTime(self, start, end):
        return OK, 1e3 * (end.time - start.time)

    def cuStreamWaitEvent(self, stream, event, flags):
        self._free_at[stream] = max(self._free_at[stream], event.time)
        return (OK,)

    def cuCtxWaitEvent(self, context, event):
        assert self.version >= 12050
        self._gate = event.time
        return (OK,)

    def cuCtxRecordEvent(self, context, event):
        event.time = max(self._free_at.values()) + 5 * EVENT_SECONDS
        return (OK,)
