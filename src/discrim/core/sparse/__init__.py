"""Selection of columns by a group-lasso path."""
