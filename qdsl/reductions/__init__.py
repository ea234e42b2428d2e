"""Invertible rewrites of a `Problem`, one module each. `chain.py` applies them in order."""
