"""The grammar, installed as `qdsl.grammar`."""
