"""What is known of a node's outputs before the run."""
