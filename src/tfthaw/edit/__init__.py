"""Writing changed copies of models and checkpoints: saving, editing, averaging and converting."""
