"""From a TensorFlow graph to a callable function or an ONNX file."""
