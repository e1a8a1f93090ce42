"""The options for a backward pass under `enable()`, which autograd runs in another thread."""

from typing import NamedTuple

import torch
from torch import Tensor

from convkern.tuning.options import Options, remembered_options

MOST_WEIGHTS = 1 << 16
_STRICTNESS = {"tf32": 0, None: 1, "auto": 2, "ieee": 3}
_graph_task = torch._C._current_graph_task_id


class _Note(NamedTuple):
    options: Options
    step: int


class Recall:
    """A forward call notes its options by its weights. A step ends with a backward pass."""

    def __init__(self) -> None:
        self._by_weights: dict[tuple[int, int], _Note] = {}
        self._step, self._strictest = 0, _Note(remembered_options(), -1)

    def options_for(self, w: Tensor) -> Options:
        """Weights that were copied or made again since get the step's strictest options."""
        key = w.data_ptr(), w.numel()
        if _graph_task() >= 0:
            self._step = self._strictest.step + 1
            return self._by_weights.get(key, self._strictest).options
        options, note = remembered_options(), self._strictest
        if note.step != self._step or note.options != options:
            note = _Note(options, self._step)
            self._strictest = max(note, self._strictest, key=_rank)
        if note is not self._strictest and not torch.is_grad_enabled():
            # It may be within a checkpoint, or else never be differentiated.
            note = max(note, self._by_weights.get(key, note), key=_rank)
        if len(self._by_weights) > MOST_WEIGHTS:
            self._by_weights.clear()
        self._by_weights[key] = note
        return options


def _rank(note: _Note) -> tuple[int, int]:
    return note.step, _STRICTNESS[note.options.precision]
