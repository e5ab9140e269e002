"""The ONNX forms of string ops that ONNX has no operator for, for exported files."""
