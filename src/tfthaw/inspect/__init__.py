"""Look inside a model or checkpoint: summarize it, verify it, or compare two."""
