"""Index arithmetic: linear forms, bounds and proofs."""
