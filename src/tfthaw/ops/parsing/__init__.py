"""Ops that read records: tf.Example and CSV."""
