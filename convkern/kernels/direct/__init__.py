"""Direct convolution, for groups with too few filters to fill a GEMM tile."""
