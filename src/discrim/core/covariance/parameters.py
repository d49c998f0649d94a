"""Hyperparameters and estimated parameters of the Gaussian models."""

from dataclasses import dataclass, replace
from typing import Any

from discrim.core.covariance.separators import Separators
from discrim.core.covariance.shrinkage import RegularizedCovariance, ShrinkageTarget
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.findings import Finding


@dataclass(frozen=True, slots=True)
class GaussianHyperparameters:
    """Validated settings. `pooling` and `shrinkage` are "cv" until they have been tuned."""

    pooling: Any = 1.0  # Weight of the pooled covariance: 1 is the linear rule, 0 the quadratic rule.
    shrinkage: Any = None  # A fraction, "auto", or None to regularize only where there are few rows.
    target: ShrinkageTarget = "diagonal"
    n_components: int | None = None
    reduced_rank: bool = False
    calibration: bool | str = False  # True, False or "auto"
    uses_oas: bool = False  # Whether automatic amounts come from the OAS formula, with no taper and no borrowing.

    @property
    def is_tapered(self) -> bool:
        """Whether few rows for each column trigger regularization even if the classical rule exists."""
        return self.shrinkage is None and not self.uses_oas

    def should_calibrate(self, parameters: GaussianParameters) -> bool:
        """Return whether to calibrate: by default, if there is regularization that the user did not fix."""
        is_chosen = self.shrinkage == "auto" or (self.shrinkage is None and parameters.is_regularized)
        return self.calibration is True or (self.calibration == "auto" and is_chosen)

    def fix_shrinkage(self, parameters: GaussianParameters) -> GaussianHyperparameters:
        """Return settings that repeat the shrinkage of `parameters` on other rows, unless single classes borrow."""
        if parameters.has_shared_covariance:
            return replace(self, pooling=1.0, shrinkage=parameters.shrinkage)
        return replace(self, shrinkage=parameters.shrinkage) if parameters.class_pooling is None else self

    @property
    def is_tuned(self) -> bool:
        return "cv" in (self.pooling, self.shrinkage)

    @property
    def needs_class_scatters(self) -> bool:
        return bool(self.pooling != 1)


@dataclass(frozen=True, slots=True, eq=False)
class GaussianParameters:
    means: FloatArray  # (k, p)
    class_weights: FloatArray  # (k,)
    covariances: tuple[RegularizedCovariance, ...]  # The shared covariance, or one for each class.
    separators: Separators | None = None
    pooling: float = 1.0
    target: ShrinkageTarget = "diagonal"
    findings: tuple[Finding, ...] = ()
    class_pooling: FloatArray | None = None  # (k,) in place of `pooling`, if small classes borrow from the pool.

    @property
    def shrinkage(self) -> float:
        return self.covariances[0].shrinkage

    @property
    def has_shared_covariance(self) -> bool:
        return len(self.covariances) == 1

    @property
    def is_regularized(self) -> bool:
        return bool(self.shrinkage) or self.class_pooling is not None

    @property
    def is_classical(self) -> bool:
        """Whether these are the textbook linear or quadratic estimates, neither shrunk nor blended."""
        return not self.is_regularized and self.pooling in (0, 1)
