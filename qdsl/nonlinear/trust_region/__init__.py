"""The trust-region method over free reals, with all other variables held constant."""
