"""What users call the parts of a graph: layers, features, and its likely inputs and outputs."""
