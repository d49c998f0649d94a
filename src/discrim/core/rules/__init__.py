"""Classification rules: parameters to scores to decisions."""
