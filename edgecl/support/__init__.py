"""Plumbing: files, the state file, random numbers, Ctrl-C and progress bars."""
