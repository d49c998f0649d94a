"""EM for a batch of b mixtures that weight the same rows differently: one for each fold, and one for all the rows.

Rows and subclass means are relative to their class mean, which limits cancellation. There are c subclasses in all,
and r coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dtrtri

from discrim.core.data.labeled_data import LabeledData
from discrim.core.mixture.coordinates import Coordinates
from discrim.core.mixture.rule import find_class_spans
from discrim.core.mixture.sampling import FOLD_COUNT, RowSample
from discrim.core.runtime.arrays import FloatArray, IndexArray, invert_or_zero

EMPTY_LOG_WEIGHT = -1e100  # Finite, so that a class without training rows in a fold gives no NaN.
MIN_SUBCLASS_ROWS = 2.5  # The mean and covariance of one or two rows would reveal them.
MIN_COUNT = 1e-9
RIDGE = 1e-10  # Keeps a covariance positive definite despite rounding error.
TOLERANCE = 0.01  # EM stops when the responsibilities of a row change by this much in total, on average.
MIN_LOG_ODDS = -100.0  # Lower ones would produce subnormal numbers, which are slow.

type Responsibilities = list[FloatArray]  # For each class, (b, subclasses, rows), summing to 1 over subclasses.


class ClassRows(NamedTuple):
    residuals: FloatArray  # (r, m)
    weights: FloatArray  # (b, m), and 0 for a held-out row
    row_counts: FloatArray  # (b, m) independent observations


@dataclass(frozen=True, eq=False)
class TrainingBatch:
    """The rows of `sample`. Member f of the batch holds out fold f, and the last member holds out nothing."""

    sample: RowSample
    coordinates: Coordinates
    classes: list[ClassRows]

    @classmethod
    def from_sample(
        cls, data: LabeledData, sample: RowSample, coordinates: Coordinates, with_folds: bool = True
    ) -> Self:
        is_training, classes = sample.folds != np.arange(0 if with_folds else FOLD_COUNT, FOLD_COUNT + 1)[:, None], []
        for code in range(len(data.classes)):
            span = slice(*sample.codes.searchsorted([code, code + 1]))
            residuals = coordinates.compute_residuals(data.rows.read_dense(sample.rows[span]), code)
            mask = is_training[:, span]
            classes.append(ClassRows(residuals, mask * sample.weights[span], mask * sample.repeat_counts[span]))
        return cls(sample, coordinates, classes)

    @cached_property
    def scatters(self) -> FloatArray:
        """The (b, 1, r, r) sums of squares and products about the class means, which all iterations share."""
        return np.asarray(sum(sum_products(rows.residuals, rows.weights[:, None]) for rows in self.classes))

    @cached_property
    def class_weights(self) -> FloatArray:
        """(b, k)"""
        return np.column_stack([rows.weights.sum(axis=1) for rows in self.classes])

    @cached_property
    def points(self) -> FloatArray:
        """The (r, n) rows, relative to the grand mean."""
        pairs = zip(self.classes, self.coordinates.class_offsets, strict=True)
        return np.hstack([rows.residuals + offset[:, None] for rows, offset in pairs])


class SubclassSums(NamedTuple):
    """Sufficient statistics under EM weights. They are additive."""

    counts: FloatArray  # (b, c)
    totals: FloatArray  # (b, c, r)
    products: FloatArray  # (b, c, r, r), or summed to (b, 1, r, r) for a shared covariance

    @classmethod
    def merge(cls, terms: Sequence[SubclassSums]) -> SubclassSums:
        return cls(*map(np.add.reduce, zip(*terms, strict=True)))

    def subtract_folds(self, folds: Sequence[SubclassSums]) -> SubclassSums:
        """Return a batch of these sums without each of `folds`, followed by these sums. Each has one member."""
        return SubclassSums(
            *(np.vstack([total - np.vstack(parts), total]) for total, *parts in zip(self, *folds, strict=True))
        )


@dataclass(frozen=True, eq=False)
class MixtureBatch:
    component_classes: IndexArray  # (c,)
    counts: FloatArray  # (b, c)
    means: FloatArray  # (b, c, r)
    shared_covariance: FloatArray  # (b, r, r)
    whiteners: FloatArray  # Inverse Cholesky factors: (b, c, r, r), or (b, 1, r, r) for a shared covariance.

    @property
    def is_pooled(self) -> bool:
        return bool(self.whiteners.shape[1] == 1)

    @cached_property
    def class_spans(self) -> list[slice]:
        return find_class_spans(self.component_classes)

    @cached_property
    def log_weights(self) -> FloatArray:
        """The (b, c) log mixing weights."""
        class_counts = np.add.reduceat(self.counts, [span.start for span in self.class_spans], axis=1)
        weights = self.counts * invert_or_zero(class_counts)[:, self.component_classes]
        return np.log(weights, out=np.full(weights.shape, EMPTY_LOG_WEIGHT), where=weights > 0)

    @cached_property
    def log_normalizers(self) -> FloatArray:
        """The (b, c) log mixing weights, minus half the log determinants."""
        return np.asarray(self.log_weights + np.log(self.whiteners.diagonal(axis1=2, axis2=3)).sum(axis=2))

    def compute_responsibilities(self, code: int, residuals: FloatArray, row_counts: FloatArray | None) -> FloatArray:
        """Return those of the rows of class `code`. With `row_counts`, subclasses of too few rows are emptied."""
        span, (r, m) = self.class_spans[code], residuals.shape
        shape = len(self.counts), span.stop - span.start, m
        if shape[1] == 1:
            return np.ones(shape)
        if self.is_pooled:
            coef, intercepts = self._linear_terms
            scores = (coef[:, span].reshape(-1, r) @ residuals).reshape(shape)
            scores += intercepts[:, span, None]
        else:
            scores = compute_distances(self.whiteners[:, span], self.means[:, span], residuals)
            scores *= -0.5
            scores += self.log_normalizers[:, span, None]
        responsibilities = _apply_softmax(scores)
        if row_counts is not None and (sizes := np.matvec(responsibilities, row_counts)).min() < MIN_SUBCLASS_ROWS:
            scores[sizes < np.minimum(sizes.max(axis=1, keepdims=True), MIN_SUBCLASS_ROWS)] = -np.inf
            return _apply_softmax(scores)
        return responsibilities

    @cached_property
    def _linear_terms(self) -> tuple[FloatArray, FloatArray]:
        centroids = self.means @ self.whiteners[:, 0].mT
        return centroids @ self.whiteners[:, 0], self.log_weights - np.vecdot(centroids, centroids) / 2


def compute_distances(whiteners: FloatArray, means: FloatArray, points: FloatArray) -> FloatArray:
    """Return (..., m) squared distances of (r, m) `points`, for (..., r, r) `whiteners` and (..., r) `means`."""
    r, m = points.shape
    matrix = np.concatenate([whiteners, -np.matvec(whiteners, means)[..., None]], axis=-1).reshape(-1, r + 1)
    whitened = (matrix @ np.vstack([points, np.ones(m)])).reshape(*means.shape, m)
    return np.asarray(np.einsum("...jm,...jm->...m", whitened, whitened))


def sum_products(residuals: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the (b, c, r, r) products of (r, m) `residuals` under (b, c, m) `weights`."""
    weighted = weights[:, :, None] * residuals
    b, c, r, m = weighted.shape
    return np.asarray((weighted.reshape(b * c * r, m) @ residuals.T).reshape(b, c, r, r))


def sum_subclasses(
    class_residuals: list[FloatArray], class_weights: list[FloatArray], scatters: FloatArray | None
) -> SubclassSums:
    """Sum the rows of each class under (b, subclasses, m) weights. Pass `scatters` for a shared covariance."""
    pairs = list(zip(class_residuals, class_weights, strict=True))
    counts = np.hstack([weights.sum(axis=2) for weights in class_weights])
    totals = np.hstack([weights @ residuals.T for residuals, weights in pairs])
    products = np.hstack([sum_products(*pair) for pair in pairs]) if scatters is None else scatters
    return SubclassSums(counts, totals, products)


def estimate_mixtures(sums: SubclassSums, component_classes: IndexArray, coordinates: Coordinates) -> MixtureBatch:
    """The M step."""
    counts = sums.counts * (sums.counts > MIN_COUNT)
    means, r = sums.totals * invert_or_zero(counts)[:, :, None], sums.totals.shape[2]
    dof = np.maximum(counts.sum(axis=1) - np.count_nonzero(counts, axis=1), 1)[:, None, None]
    shrinkage: FloatArray | float = coordinates.shrinkage
    if len(component_classes) > component_classes[-1] + 1:  # The subclass means can use up the degrees of freedom.
        shrinkage = np.maximum(shrinkage, 1 - dof / (2 * r))
    shared = _regularize((sums.products.sum(axis=1) - sums.totals.mT @ means) / dof, shrinkage, coordinates)
    covariances = shared[:, None]
    if sums.products.shape[1] > 1:
        scatters = sums.products - sums.totals[..., None] * means[:, :, None]
        covariances = _pool_covariances(scatters, np.maximum(counts - 1, 0)[:, :, None], covariances)
        covariances = _regularize(covariances, coordinates.shrinkage, coordinates)
    return MixtureBatch(component_classes, counts, means, shared, invert_cholesky_factors(covariances))


def invert_cholesky_factors(covariances: FloatArray) -> FloatArray:
    factors = np.linalg.cholesky(covariances)
    for factor in factors.reshape(-1, *factors.shape[-2:]):
        factor[:] = dtrtri(factor.T, overwrite_c=True)[0].T
    return np.asarray(factors)


def run_em(
    batch: TrainingBatch, responsibilities: Responsibilities, is_pooled: bool, max_iterations: int
) -> tuple[MixtureBatch, Responsibilities]:
    """Return the mixtures, and the responsibilities from which they were estimated."""
    component_classes = np.repeat(np.arange(len(responsibilities)), [part.shape[1] for part in responsibilities])
    residuals, scatters = [rows.residuals for rows in batch.classes], batch.scatters if is_pooled else None

    def run_m_step(responsibilities: Responsibilities) -> MixtureBatch:
        weights = [part * rows.weights[:, None] for part, rows in zip(responsibilities, batch.classes, strict=True)]
        return estimate_mixtures(sum_subclasses(residuals, weights, scatters), component_classes, batch.coordinates)

    mixtures = run_m_step(responsibilities)
    for _ in range(max_iterations if len(component_classes) > len(responsibilities) else 0):
        change, previous, responsibilities = 0.0, responsibilities, []
        for code, rows in enumerate(batch.classes):
            responsibilities.append(mixtures.compute_responsibilities(code, rows.residuals, rows.row_counts))
            change += np.matvec(np.abs(responsibilities[code] - previous[code]), rows.weights).sum()
        mixtures = run_m_step(responsibilities)
        if change < TOLERANCE * batch.class_weights.sum():
            break
    return mixtures, responsibilities


def _pool_covariances(scatters: FloatArray, dof: FloatArray, shared: FloatArray) -> FloatArray:
    """Return the covariances of (b, c, r, r) `scatters` with (b, c, 1) `dof`, regularized toward `shared`.

    Variances need few rows, and can differ a hundredfold between subclasses. They therefore get fewer pseudo-rows of
    `shared` than the correlations do.
    """
    r = scatters.shape[-1]
    lacking_dof, shared_variances = 2 * r - dof, shared.diagonal(axis1=2, axis2=3)
    variance_dof, correlation_dof = np.maximum(lacking_dof / 4, 1), np.maximum(lacking_dof, (r + 2) / 2)
    variances = (scatters.diagonal(axis1=2, axis2=3).clip(0) + variance_dof * shared_variances) / (dof + variance_dof)
    return _set_variances(scatters + _set_variances(shared, correlation_dof * variances), variances)


def _set_variances(covariances: FloatArray, variances: FloatArray) -> FloatArray:
    scales = np.sqrt(variances / covariances.diagonal(axis1=2, axis2=3))
    return np.asarray(covariances * scales[..., None] * scales[..., None, :])


def _regularize(covariances: FloatArray, shrinkage: FloatArray | float, coordinates: Coordinates) -> FloatArray:
    variances = np.maximum(covariances.diagonal(axis1=-2, axis2=-1), coordinates.variance_floors)
    regularized = covariances * (1 - shrinkage)
    np.einsum("...ii->...i", regularized)[:] = variances + RIDGE * np.maximum(variances, 1)
    return regularized


def _apply_softmax(scores: FloatArray) -> FloatArray:
    odds = scores - scores.max(axis=1, keepdims=True)
    np.exp(np.maximum(odds, MIN_LOG_ODDS, out=odds), out=odds)
    odds /= odds.sum(axis=1, keepdims=True)
    return np.asarray(odds)
