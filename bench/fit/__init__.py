"""Fits the cost model's constants to timings of the zoo: `python -m bench.fit --help`."""
