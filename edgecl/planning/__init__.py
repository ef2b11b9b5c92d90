"""Many runs: a grid of them, or the search for the best recipe."""
