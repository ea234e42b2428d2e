"""QUBO search on an NVIDIA GPU. Numba compiles the kernels; CuPy launches them and multiplies matrices."""
