"""Path integrals of the weights with which Gaussian components enter the gradient of the log odds.

A component's gradient is affine in the path parameter t, so the integrals of w and of t w determine its term.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE
from discrim.core.mixture.rule import MixtureRule
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import EPS, BoolArray, FloatArray, IndexArray
from discrim.core.runtime.threads import split_slice
from discrim.models.explanation.path import IntegrationPaths, compute_quadrature

NODES_PER_PANEL = 8
MAX_LOG_ODDS_PER_PANEL = 4.0  # With this change between two subclasses, the quadrature error is about 1e-9.
MIN_LOG_ODDS = -30.0  # A subclass that stays below this in a panel is negligible there.
MIDPOINT_POWERS = 0.5 ** np.arange(3)
# From the coefficients of a quadratic q(t) to those of q(t / 2) and of q((1 + t) / 2).
HALF_PANEL_MAPS = np.diag(MIDPOINT_POWERS), np.array([[1, 0, 0], [0.5, 0.5, 0], [0.25, 0.5, 0.25]])


class ComponentWeights(NamedTuple):
    """Weights are positive in the predicted class, negative in the runner-up, and 0 in other classes."""

    integrals: FloatArray  # (m, g) of w
    first_moments: FloatArray  # (m, g) of t w

    @property
    def dominant_components(self) -> IndexArray:
        """The (m,) components of greatest weight. Differences from them limit cancellation."""
        return np.asarray(self.integrals.argmax(axis=1))

    def select_rows(self, mask: BoolArray) -> ComponentWeights:
        return ComponentWeights(self.integrals[mask], self.first_moments[mask])


def build_class_weights(paths: IntegrationPaths, class_count: int) -> ComponentWeights:
    """Return the weights of a rule with one component for each class."""
    signs, rows = np.zeros((len(paths.ends), class_count)), np.arange(len(paths.ends))
    signs[rows, paths.predicted], signs[rows, paths.runner_up] = 1, -1
    return ComponentWeights(signs, signs / 2)


def integrate_subclass_weights(rule: MixtureRule, component_rule: Rule, paths: IntegrationPaths) -> ComponentWeights:
    """Integrate the subclass posteriors within each class. `component_rule` must accept the rows of `paths`."""
    bias = np.zeros(len(rule.component_classes))
    # Differences of scores are quadratic in t, so three points determine them.
    points = paths.starts, paths.starts + paths.displacements / 2, paths.ends
    start, middle, end = (component_rule.compute_scores(block, bias) for block in points)
    polynomials = np.array(
        [start + rule.log_mixing_weights[:, None], 4 * middle - 3 * start - end, 2 * (start + end) - 4 * middle]
    ).transpose(2, 1, 0)
    signs = build_class_weights(paths, len(rule.class_spans)).integrals
    moments = np.zeros((len(signs), len(bias), 2))
    for code in np.flatnonzero(signs.any(axis=0)).tolist():
        class_rows, span = np.flatnonzero(signs[:, code]), rule.class_spans[code]
        block_size = max(CACHE_BLOCK_SIZE // (NODES_PER_PANEL * (span.stop - span.start)), 1)
        for rows in (class_rows[block] for block in split_slice(slice(0, len(class_rows)), block_size)):
            moments[rows, span] = _integrate_softmax(polynomials[rows, span]) * signs[rows, code, None, None]
    return ComponentWeights(moments[..., 0], moments[..., 1])


def _integrate_softmax(polynomials: FloatArray) -> FloatArray:
    """Return (m, s, 2) integrals of w and t w, where w is the softmax of s quadratics with (m, s, 3) coefficients.

    Panels are bisected only where w changes, which can be a tiny part of the path if a column is nearly categorical.
    """
    nodes, weights = compute_quadrature(NODES_PER_PANEL)
    powers, moments = nodes ** np.arange(3)[:, None], np.zeros((*polynomials.shape[:2], 2))
    rows, starts, width = np.arange(len(polynomials)), np.zeros(len(polynomials)), 1.0
    while len(rows):
        dominant = (polynomials @ MIDPOINT_POWERS).argmax(axis=1)
        polynomials = polynomials - polynomials[np.arange(len(rows)), dominant, None]
        is_split = (_compute_max_slopes(polynomials) > MAX_LOG_ODDS_PER_PANEL) & (width > EPS)
        integrals = softmax(polynomials[~is_split] @ powers, axis=1) @ (width * powers[:2] * weights).T
        integrals[..., 1] = starts[~is_split, None] * integrals[..., 0] + width * integrals[..., 1]
        np.add.at(moments, rows[~is_split], integrals)
        polynomials, width = np.concatenate([polynomials[is_split] @ matrix for matrix in HALF_PANEL_MAPS]), width / 2
        rows, starts = np.tile(rows[is_split], 2), np.concatenate([starts[is_split], starts[is_split] + width])
    return moments


def _compute_max_slopes(polynomials: FloatArray) -> FloatArray:
    """Return the (m,) steepest log odds on [0, 1] among the subclasses that are not negligible.

    The (m, s, 3) `polynomials` are relative to one of the subclasses.
    """
    slopes = polynomials[..., 1:] @ np.array([[1, 1], [0, 2]])  # At both ends.
    upper_bounds = polynomials @ MIDPOINT_POWERS + np.abs(slopes).max(axis=2) / 2
    return np.asarray(np.ptp(np.where(upper_bounds[..., None] > MIN_LOG_ODDS, slopes, 0), axis=1).max(axis=1))
