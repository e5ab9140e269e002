"""Control flow, and what it keeps for gradients."""
