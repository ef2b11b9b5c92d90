"""The public learner: it checks input, names classes, saves and loads, and holds one engine."""
