"""Numerical algorithms on arrays, with no dependency on scikit-learn or pandas."""
