"""Pick this system's `read_cards`, which returns a `Card` for each GPU that the system shows.

`observing/observer.py` calls it, so that the cards can be compared with the devices that OpenCL
lists. This module stands apart from `gpu_stack.py`, which imports much more and is needed only if a
card turns out to be missing.
"""

import sys

if sys.platform == "win32":
    from .windows.gpu_stack import read_cards as read_cards
else:
    from .linux_cards import read_cards as read_cards
