"""Containers for features, labels and weights; folds and subsamples."""
