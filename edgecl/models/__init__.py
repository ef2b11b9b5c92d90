"""The networks: their layer lists, their weights, and the arithmetic of each kind of layer."""
