"""Faster forms of TreeEnsemble, for running. A file keeps the plain op."""
