"""Conversion of tables to labeled data."""
