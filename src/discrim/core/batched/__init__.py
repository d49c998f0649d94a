"""Algorithms that solve many related problems in one batch."""
