"""Winograd's F(2, 3) down the rows of an image, on the gather GEMM's mainloop."""
