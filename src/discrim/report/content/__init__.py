"""The content of the report, independent of any output format."""
