"""TreeEnsemble: a mend of its kernel, and faster forms for running. A file keeps the op."""
