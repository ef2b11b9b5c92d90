"""The plain methods, which the others are measured against."""
