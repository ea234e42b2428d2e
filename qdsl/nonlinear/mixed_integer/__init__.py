"""Free reals and decisions in one model: the backend searches the decisions, and the reals are fitted to each."""
