"""The mixture discriminant: its estimator, its fitted state and the fitting procedure."""
