"""The kernels of softmax and its gradient (see `templates/softmax/`)."""
