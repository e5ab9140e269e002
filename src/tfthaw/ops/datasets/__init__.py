"""tf.data pipelines that transform the inputs of a signature."""
