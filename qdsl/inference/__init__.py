"""Inference that goes beyond one fit: profile and bootstrap intervals, likelihood-ratio tests and predictions."""
