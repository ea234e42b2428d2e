"""Support for Numba kernels: cached compilation, SIMD intrinsics and random numbers."""
