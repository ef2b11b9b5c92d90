"""The parameter-isolation methods, under which an old task never changes. docs/methods.md has a table."""
