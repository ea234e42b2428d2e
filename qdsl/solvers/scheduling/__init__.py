"""Search over task orders, which are decoded to start times."""
