"""Hand-tuned convolution and matrix kernels for CuPy arrays."""
