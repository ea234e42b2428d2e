"""Binding of function calls, and the built-in functions."""
