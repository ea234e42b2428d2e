import os

# Numba reads this when it is first imported, which any test module may do.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")
