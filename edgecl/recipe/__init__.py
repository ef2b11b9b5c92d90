"""What is learned, as plain data: the fields, their defaults, the presets, and the combinations refused."""
