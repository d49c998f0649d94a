"""The sparse discriminant."""
