"""The kernels that check a candidate's result before it is timed."""
