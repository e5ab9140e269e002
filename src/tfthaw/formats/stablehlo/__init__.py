"""StableHLO programs, as JAX stores them in a SavedModel: MLIR bytecode in the versioned dialect VHLO."""
