"""Benchmarks beside cuDNN and cuBLAS: `python -m bench --help`."""
