"""How operands reach shared memory: by cp.async, by TMA, or as a tile with its halo."""
