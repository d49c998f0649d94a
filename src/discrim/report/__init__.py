"""The report: one description of its content, its renderers and its plots."""
