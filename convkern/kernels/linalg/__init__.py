"""The kernels that factorise batches of small matrices (see `templates/linalg/`)."""
