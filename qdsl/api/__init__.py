"""The public objects of `import qdsl`."""
