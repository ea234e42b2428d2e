"""Minimising the number of used values, such as bins or colours, by removing one value at a time."""
