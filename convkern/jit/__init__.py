"""From a launch to machine code. Nothing here needs a GPU."""
