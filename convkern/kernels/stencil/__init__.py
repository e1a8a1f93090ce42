"""Large filters over one channel, and the filters of `signal` and `ndimage`."""
