"""Images, sounds and lines of text as a model's inputs, and labels for its scores."""
