"""Implicit GEMM: a tile scheduler, split-K, and a mainloop for each instruction set."""
