"""Classes that are mixtures of Gaussian subclasses."""
