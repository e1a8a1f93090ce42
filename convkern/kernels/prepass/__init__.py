"""Kernels that copy an operand into the form that a mainloop wants."""
