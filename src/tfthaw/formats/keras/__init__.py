"""Keras and TensorFlow.js files, as one description of layers and weights whichever release wrote them."""
