"""Estimation of Gaussian parameters from class moments."""
