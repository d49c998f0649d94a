"""The log odds of one class over another, as an explicit polynomial."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import QuadraticRule
from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.findings import format_label
from discrim.core.runtime.memory import require_memory


@dataclass(frozen=True, slots=True, eq=False)
class Boundary:
    """The log odds of `first` over `second`: x'Qx + l'x + c. ``str()`` gives the equation.

    Attributes
    ----------
    quadratic : (p, p) array
        Q, which is symmetric, and zero for a linear rule.
    linear : (p,) array
        The coefficients l.
    constant : float
        c, which includes the log ratio of the priors.
    """

    first: Any
    second: Any
    quadratic: FloatArray
    linear: FloatArray
    constant: float
    feature_names: Array | None = None

    def __str__(self) -> str:
        names = [f"x{j + 1}" for j in range(len(self.linear))] if self.feature_names is None else self.feature_names
        terms = []
        if any(self.quadratic.strides):  # The Q of a linear rule is a broadcast zero, which is not scanned.
            for i, j in zip(*np.triu(self.quadratic).nonzero(), strict=True):
                monomial = f" {names[i]}^2" if i == j else f" {names[i]}*{names[j]}"
                terms.append((self.quadratic[i, j] * (1 if i == j else 2), monomial))
        terms += [(value, f" {name}") for value, name in zip(self.linear, names, strict=True) if value]
        if self.constant or not terms:
            terms.append((self.constant, ""))
        text = " ".join(f"{'-' if value < 0 else '+'} {abs(value):.6g}{monomial}" for value, monomial in terms)
        text = text[2:] if text[0] == "+" else f"-{text[2:]}"
        return f"log odds of {format_label(self.first)} over {format_label(self.second)} = {text}"


def compute_log_odds_terms(
    rule: LinearRule | QuadraticRule, first: int, second: int
) -> tuple[FloatArray, FloatArray, float]:
    """Return Q, l and c of the log likelihood ratio of the classes with indices `first` and `second`."""
    p, origin = rule.means.shape[1], rule.means[second]
    if isinstance(rule, LinearRule):
        coef, intercept = rule.compute_relative_coefficients(second)
        return np.broadcast_to(0.0, (p, p)), coef[first].copy(), float(intercept[first] - coef[first] @ origin)
    require_memory(5 * p * p, f"A quadratic boundary in {p:,} columns", "Use decision_function.")
    # Expand about the second mean and then translate, so that equal covariances cancel exactly.
    mean_difference = rule.means[first] - origin
    first_precision, second_precision = (rule.whiteners[index].solve(np.eye(p)) for index in (first, second))
    quadratic = ((second_precision - first_precision) + (second_precision - first_precision).T) / 4
    slope = first_precision @ mean_difference
    constant = (rule.log_dets[second] - rule.log_dets[first] - mean_difference @ slope) / 2
    constant += origin @ quadratic @ origin - slope @ origin
    linear = slope - 2 * quadratic @ origin
    if rule.separator_rule is not None:
        _, separator_linear, separator_constant = compute_log_odds_terms(rule.separator_rule, first, second)
        linear, constant = linear + separator_linear, constant + separator_constant
    return quadratic, linear, float(constant)
