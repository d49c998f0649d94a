"""Fitting, prediction and monitoring on files, one chunk at a time."""
