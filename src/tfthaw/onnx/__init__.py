"""A typed form of ONNX graphs, with the passes that work on it."""
