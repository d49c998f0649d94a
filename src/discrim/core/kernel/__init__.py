"""Kernel feature maps, the moments of their features, and hyperparameter tuning."""
