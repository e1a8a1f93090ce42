"""Kernel families, in pure Python: what each supports, what it costs and what it launches."""
