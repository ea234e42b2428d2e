"""Lowering of a program over a partition to one routing term, with the structure that its statements imply."""
