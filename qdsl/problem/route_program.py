"""A register program for the terms of a routing model that have no constant-time summary.

An instruction is (opcode, target, a, b, c). Unless its comment says otherwise, each field is an address in one float64
memory, which holds registers, tables, recurrences and the value indices of the other variables. No instruction can
fail: an undefined result is NaN.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats

ROUTE_ADDRESS = 0
"""Holds the index of the route that is being evaluated."""
VARIABLE_ADDRESS = 1
"""The value indices of the variables beside the partition start here."""


class Opcode(IntEnum):
    RETURN = 0
    COPY = auto()
    LOOP = auto()  # set target to 0, and jump to instruction b unless 0 < a
    NEXT = auto()  # increment target, and jump to instruction b if target < a
    INDEX = auto()  # the flat index a * c + b, for the literal extent c
    LOAD = auto()  # element a of the array at literal address b, of literal size c
    STORE = auto()  # write a to element b of the array at literal address target
    OUTPUT = auto()  # write a to the literal column b of the current route
    CACHED = auto()  # the literal column b of route a
    ITEM = auto()  # the item of route a at position b
    LENGTH = auto()
    CONTAINS = auto()  # whether route a contains item b
    ROUTE_OF = auto()  # -1 for an item that is in no route
    POSITION_OF = auto()
    WHERE = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    SCALE = auto()  # a * b, but 0 if the coefficient a is 0
    DIVIDE = auto()
    MIN = auto()
    MAX = auto()
    EQUAL = auto()
    UNEQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EXCESS = auto()  # the violation of the constraint a <= b
    AND = auto()
    OR = auto()
    NOT = auto()
    IS_FINITE = auto()
    ABS = auto()
    FLOOR = auto()
    CEIL = auto()
    FLOOR_DIVIDE = auto()
    REMAINDER = auto()
    POWER = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    TANH = auto()
    ATAN = auto()
    SIGMOID = auto()
    LGAMMA = auto()
    ERF = auto()


class RouteProgram(NamedTuple):
    """The code from instruction 0 evaluates one route. The code from `shared_entry` evaluates the terms that read
    several routes or none, as if they were one more route.
    """

    code: Array  # (instructions, 5) of uint32
    memory: Floats  # the initial contents
    shared_entry: int

    @staticmethod
    def make_empty() -> RouteProgram:
        return RouteProgram(np.zeros((2, 5), np.uint32), np.zeros(VARIABLE_ADDRESS), 1)
