"""The library's kernels behind PyTorch's own operators, whose autograd and tracers stay on top."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from convkern.profiler import peers
from convkern.torch import aten
from convkern.torch.recall import Recall

DISPATCH_KEY = "CUDA"
KERNELS: dict[str, Callable[..., Any]] = {
    "_convolution": aten.convolution,
    "convolution_backward": aten.convolution_backward,
}
"""`aten::convolution` calls the first of these, as TorchScript's traces do."""

_reasons: list["Enabled"] = []
_library: Any = None
_is_on = False
_lock = threading.RLock()


class Enabled:
    """What `enable` returns. As a context manager, it takes that one call back."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with _lock:
            _reasons[:] = (each for each in _reasons if each is not self)
            _switch(on=is_enabled())


def enable() -> Enabled:
    """Run every CUDA convolution of the process on convkern's kernels, forward and backward.

    It holds until `disable`, or, as `with enable():`, until the block ends. Blocks nest. float32
    follows PyTorch's TF32 switch, unless the option `precision` is set.
    """
    if not hasattr(torch.library, "get_kernel"):
        raise ImportError(
            f"enable needs PyTorch 2.9 or later, not {torch.__version__}: use convert"
        )
    with _lock:
        if not is_enabled():
            aten.recall = Recall()
        _switch(on=True)
        _reasons.append(reason := Enabled())
    return reason


def disable() -> None:
    """Give the convolutions back to PyTorch, however often `enable` has been called."""
    with _lock:
        _reasons.clear()
        _switch(on=False)


def is_enabled() -> bool:
    return bool(_reasons)


def _switch(*, on: bool) -> None:
    """A library's kernels stay registered for as long as it lives. Taking them from under a thread
    that is calling one would crash it, so among other threads they stay, and pass each call on."""
    global _is_on, _library
    with _lock:
        if on or _is_alone():
            _library = (_library or _registered()) if on else None
        _is_on = on


def _is_alone() -> bool:
    """Autograd's threads, which Python takes for dummies, work only while another waits."""
    others = {*threading.enumerate()} - {threading.current_thread()}
    return all(each.name.startswith(("Dummy", "convkern")) for each in others)


def _switched(ours: Callable[..., Any], pytorchs: Callable[..., Any], *arguments: Any) -> Any:
    return ours(pytorchs, *arguments) if _is_on else pytorchs(*arguments)


def _registered() -> Any:
    # Where a compiled model falls back to eager mode, Dynamo would else trace all that we call.
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(_switched.__code__, frames._FrameExecStrategy(skip, skip))
    library = torch.library.Library("aten", "IMPL")
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, DISPATCH_KEY))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, kernel in KERNELS.items():
            pytorchs = torch.library.get_kernel(f"aten::{name}", DISPATCH_KEY).call_boxed
            library.impl(name, partial(_switched, kernel, partial(pytorchs, keys)), DISPATCH_KEY)
    return library


@contextmanager
def _out_of_the_way() -> Iterator[None]:
    _switch(on=False)
    try:
        yield
    finally:
        _switch(on=is_enabled())


peers.CLEARINGS.append(_out_of_the_way)
