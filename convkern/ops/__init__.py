"""The public functions: check the arguments, describe the problem, run it."""
