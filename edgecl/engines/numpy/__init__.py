"""The learner with a backbone, in NumPy."""
