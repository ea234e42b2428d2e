"""Binding of names, shapes and data into an expression graph over arrays, and numeric evaluation of that graph."""
