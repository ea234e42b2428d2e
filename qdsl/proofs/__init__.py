"""Verification of a solver's float64 certificate against the model as written, in exact arithmetic."""
