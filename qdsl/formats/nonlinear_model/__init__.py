"""Conversion of a program to a dwave-optimization model, for Leap's nonlinear solver."""
