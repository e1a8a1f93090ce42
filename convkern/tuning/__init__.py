"""Which algorithm a problem gets."""
