"""The path to a QPU, real or emulated: embed, add chains, scale, anneal, unembed by majority vote, decode."""

QPU_NAMES = ("chimera", "pegasus", "zephyr", "qpu")
WINDOW_BITS = 3
"""The number of bits of one variable that a QPU's precision can resolve."""
