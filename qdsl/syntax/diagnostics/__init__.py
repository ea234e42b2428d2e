"""Diagnostics for syntax errors. These modules are imported on use."""
