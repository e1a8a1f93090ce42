"""What `convkern.signal` and `convkern.ndimage` are made of."""
