"""Reading a user's ONNX or TFLite file. `backbones.network_file` is the way in."""
