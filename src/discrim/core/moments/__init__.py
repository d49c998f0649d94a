"""Sufficient statistics of labeled rows."""
