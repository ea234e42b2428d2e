"""Counter-based random numbers for kernels: a value depends on its key alone, never on the order of threads."""

import math

from numpy import float32, int32, uint32

from qdsl.solvers.cuda.compile import device_function

_MULTIPLIERS = uint32(0x7FEB352D), uint32(0x846CA68B)  # Chris Wellons's `lowbias32`
_KEY_STRIDE = uint32(0x9E3779B9)


@device_function
def derive_key(key: uint32, counter: int) -> uint32:
    """Return 32 random bits, which can be the key of a further counter."""
    value = uint32(key + uint32(counter) * _KEY_STRIDE)
    value = uint32(uint32(value ^ (value >> uint32(16))) * _MULTIPLIERS[0])
    value = uint32(uint32(value ^ (value >> uint32(15))) * _MULTIPLIERS[1])
    return uint32(value ^ (value >> uint32(16)))


@device_function
def draw_threshold(key: uint32, temperature: float32, maximum: float32) -> int32:
    """Return the largest integer energy delta that a Metropolis test at `temperature` accepts, up to `maximum`."""
    uniform = (float32(key) + float32(0.5)) * float32(2.0**-32)
    return int32(min(-temperature * float32(math.log(uniform)), maximum))
