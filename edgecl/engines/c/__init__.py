"""The C library as an engine, with its generated tables and its checkpoints. Nothing here loads torch."""
