"""Local quadratic models, by which a BQM sampler searches a problem that has no exact BQM."""
