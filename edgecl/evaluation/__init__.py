"""Playing a stream, the metrics, and the reports."""
