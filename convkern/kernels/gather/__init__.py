"""The tensor-core GEMM that reads its operands in place, and splits float32 on the way."""
