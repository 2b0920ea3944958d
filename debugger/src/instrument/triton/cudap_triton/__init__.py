"""Lowers a kernel of Triton's cache again, with a point before each statement at which its variables can be stored.

cudap runs this under the program's own interpreter. `__main__` has the steps.
"""


class Refusal(Exception):
    """Why the kernel can have no values. The text is a clause, to follow "since"."""
