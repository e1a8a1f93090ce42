"""Large depthwise filters on tensor cores, with each row of taps as a banded matrix."""
