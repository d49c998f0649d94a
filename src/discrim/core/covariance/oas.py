"""The oracle approximating shrinkage (OAS) of Chen, Wiesel, Eldar and Hero, for one covariance or a batch."""

from typing import Any

from discrim.core.runtime.backend import get_namespace

MIN_AUTO_SHRINKAGE = 1e-6  # Huge frequency weights drive the estimate toward 0, which leaves a covariance singular.


def compute_oas_amounts(traces: Any, squared_norms: Any, dof: float) -> Any:
    """Return the amounts for covariances in units of their target, from their traces and squared Frobenius norms."""
    xp, is_target = get_namespace(traces), (traces < 1.5) | (squared_norms <= traces)
    p, excess = xp.where(is_target, 4.0, traces), xp.where(is_target, 1.0, squared_norms - traces)
    amounts = ((1 - 2 / p) * squared_norms + p * p) / ((dof + 1 - 2 / p) * excess)
    return xp.where(is_target, 1.0, xp.clip(amounts, min=MIN_AUTO_SHRINKAGE, max=1.0))
