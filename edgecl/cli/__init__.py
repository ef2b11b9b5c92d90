"""The command line: `parser` declares it, and each command has a module with a `main`."""
