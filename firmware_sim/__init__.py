"""Runs the exported C on the host or on an emulated Cortex-M, with simulated flash and power cuts."""
