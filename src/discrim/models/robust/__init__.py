"""The robust estimator and its fit."""
