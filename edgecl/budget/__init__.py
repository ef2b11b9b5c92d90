"""Limits, device profiles, the cost model, and fitting a step. Nothing here loads torch."""
