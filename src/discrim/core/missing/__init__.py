"""Gaussian marginals and EM estimates for rows with missing values."""
