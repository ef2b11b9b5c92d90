"""Which layers and parameters cause forgetting."""
