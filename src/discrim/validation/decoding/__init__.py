"""Decoding of EEG and MEG epochs: one classifier for each time point."""
