"""Column selectors in the manner of scikit-learn."""
