"""The rehearsal buffer. Bytes only: nothing here runs a network or loads torch."""
