"""The incremental expression graph, which evaluates `ExpressionTerm`s move by move."""
