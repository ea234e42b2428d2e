"""D-Wave's cloud: connecting, budgeting, and submitting, polling and cancelling problems."""
