"""Error estimation: cross-validation, permutations and the bootstrap."""
