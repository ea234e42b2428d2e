"""Box-constrained integer quadratic programming, without a binary encoding."""
