"""The layers that wrap one function: `keras.ops` in Keras 3, and TensorFlow's ops in Keras 2."""
