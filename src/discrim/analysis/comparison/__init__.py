"""Which rules to cross-validate, on which columns and folds."""
