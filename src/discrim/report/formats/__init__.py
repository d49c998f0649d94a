"""Renderers of the report to Word, Excel and LaTeX files."""
