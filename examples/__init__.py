"""The example programs, installed as `qdsl.examples`."""
