"""The GPU at run time: arrays, streams, workspace, launches and the timer."""
