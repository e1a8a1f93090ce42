"""Arrays larger than a device, and several devices.

A device has a few lanes. Each is a thread with its own share of the device's memory, which takes
one piece at a time up, through the function and down again. So while one lane computes, the others
copy. Pieces are dealt to the lanes in a fixed order, and no lane can take another's memory, so
neither the pieces nor the sums depend on timing.
"""

from convkern.streaming.call import map_chunks

__all__ = ["map_chunks"]
