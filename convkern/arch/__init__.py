"""What kernels need to know of a GPU: its features, its limits and its occupancy."""
