"""Protection from overflow.

A row whose scores could overflow is multiplied by `scale`, a power of two, as is every constant added to it.
The scaling is exact, and score differences are unscaled at the end.
"""

from dataclasses import dataclass

import numpy as np

from discrim.core.rules.scoring import SHRINK_EXPONENT
from discrim.core.runtime.arrays import FloatArray
from discrim.export.description.expressions import Expression, Operand, as_expression, select

SCALE_EXPONENTS = range(0, 4 * SHRINK_EXPONENT, SHRINK_EXPONENT)
MAX_TERM_EXPONENT = 450  # A sum of such terms can be squared without overflow.
MAX_INPUT_EXPONENT = 1022  # The difference of two such inputs does not overflow.
MAGNITUDE_FACTOR = 2.0**-32  # Keeps the sum of a row's magnitudes finite.
MIN_LOG_ODDS = -708.0  # Smaller values give subnormal probabilities, which are output as 0.


@dataclass(frozen=True, slots=True, eq=False)
class ScoreScale:
    """The factor scale^degree of a row's scores. It is applied one power at a time, since it can underflow."""

    scale: Expression
    degree: int

    def apply(self, operand: Operand) -> Expression:
        result = as_expression(operand)
        for _ in range(self.degree):
            result = result * self.scale
        return result

    def compute_odds(self, log_odds: Expression) -> Expression:
        """Return the exponential of scaled `log_odds`, which are at most 0."""
        is_negligible = log_odds < self.apply(MIN_LOG_ODDS)
        exponents = select([(is_negligible, 0.0)], log_odds)  # ONNX evaluates both branches of a conditional.
        for _ in range(self.degree):
            exponents = exponents / self.scale
        return select([(is_negligible, 0.0)], exponents.apply("exp"))


@dataclass(frozen=True, slots=True, eq=False)
class ScaledRows:
    """(row - center) * scale, or row * scale if `center` is None. `scale` is NaN if any feature is."""

    values: Expression
    scale: Expression
    center: FloatArray | None

    @classmethod
    def from_features(cls, features: Expression, max_coef: FloatArray, center: FloatArray | None) -> ScaledRows:
        """Scale the rows for products with coefficients of at most (p,) `max_coef` in magnitude."""
        # The square root of a term is finite even if the term overflows.
        weights = np.sqrt(np.maximum(max_coef, 2.0 ** (MAX_TERM_EXPONENT - MAX_INPUT_EXPONENT))) * MAGNITUDE_FACTOR
        magnitude = (features.apply("abs").apply("sqrt") @ weights[:, None]).store("magnitude")
        scale = select(
            (magnitude < 2.0 ** ((MAX_TERM_EXPONENT + exponent) / 2) * MAGNITUDE_FACTOR, 2.0**-exponent)
            for exponent in SCALE_EXPONENTS
        ).store("scale")
        values = features * scale if center is None else features * scale - scale * center
        return cls(values.store("scaled"), scale, center)

    def subtract(self, origin: FloatArray) -> Expression:
        """Return (row - origin) * scale."""
        return self.values - self.scale * (origin if self.center is None else origin - self.center)

    def compute_affine(self, origin: FloatArray, matrix: FloatArray, intercept: FloatArray | None = None) -> Expression:
        """Return ((row - origin) @ matrix + intercept) * scale."""
        if self.center is None:
            products = self.subtract(origin) @ matrix
            return products if intercept is None else products + self.scale * intercept
        shift: FloatArray = (self.center - origin) @ matrix
        return self.values @ matrix + self.scale * (shift if intercept is None else intercept + shift)
