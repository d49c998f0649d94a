"""Matrix factorizations, scatter matrices and whitening."""
