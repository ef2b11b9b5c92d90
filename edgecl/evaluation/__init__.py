"""The run loop, the metrics, and the reports."""
