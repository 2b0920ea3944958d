"""Lowers a kernel of Triton's cache again, with a point before each statement at which its variables can be stored.

cudap runs this under the program's own interpreter. `__main__` has the steps.
"""

import sys

# An older Python cannot parse the other modules, nor run a Triton that they know.
if sys.hexversion < 0x030A0000:
    sys.exit("cudap needs Triton 3.5 or later, with Python 3.10 or later")


class Refusal(Exception):
    """Why the kernel can have no values. The text is a clause, to follow "since"."""
