"""The PyTorch engine, which runs every recipe."""
