"""The networks as lists of layers, their initial weights, and pretrained backbones."""
