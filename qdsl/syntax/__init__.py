"""Parsing of source text into an abstract syntax tree."""

from qdsl.syntax.parser import parse_expression, parse_program
from qdsl.syntax.source_text import read_source

__all__ = ["parse_expression", "parse_program", "read_source"]
