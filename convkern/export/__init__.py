"""A launch plan as a C header and source, which need only the CUDA driver."""
