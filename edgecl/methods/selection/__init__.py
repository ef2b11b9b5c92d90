"""The ways to fill the buffer that run the network. Each goes with any method that has a buffer."""
