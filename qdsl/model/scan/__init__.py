"""Evaluation of recurrences, by one pass over a tape of scalar operations."""
