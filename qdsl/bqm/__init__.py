"""Conversion of a `Problem` to a binary quadratic model: encodings, slack, penalty weights and quadratization."""

from qdsl.bqm.encoded import EncodedBqm, to_bqm
from qdsl.bqm.statement_summary import StatementSummary

__all__ = ["EncodedBqm", "StatementSummary", "to_bqm"]
