"""Inference of what a file does not declare: its separator, header, labels, totals and column types."""
