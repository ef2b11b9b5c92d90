"""Condensing a class into composite examples, by matching the gradients of real images."""
