"""XLA's operations, with XLA's semantics. StableHLO programs and the Xla... graph ops both end here."""
