"""Large-neighbourhood search: a problem too large or too constrained for one BQM, as a sequence of subproblems."""
