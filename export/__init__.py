"""Exports a learner for a device, as ONNX or C. It installs as `edgecl.export`."""
