"""Model comparison, diagnostics and the verdict."""
