"""Fitted column steps: encoding, transforms and selection."""
