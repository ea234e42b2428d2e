"""The search kernels: a general one, and faster ones for problems of a particular structure."""
