"""From a learner to what goes on the device. It installs as `edgecl.export`."""
