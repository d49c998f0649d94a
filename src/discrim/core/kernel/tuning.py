"""Out-of-fold selection of a kernel's gamma and shrinkage, and calibration of the scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from discrim.core.data.subsampling import draw_stratified_sample
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.kernel.calibration import fit_calibration
from discrim.core.kernel.design import KernelDesign, SumRows, TuningSample
from discrim.core.kernel.feature_map import ROW_JITTER, build_basis
from discrim.core.kernel.feature_moments import FeatureSums
from discrim.core.kernel.ridge import SHRINKAGES, HeldOutResiduals, RidgePath, Shrinkage, list_shrinkages
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.threads import parallel_map

GAMMA_FACTORS = 2.5 ** np.arange(-3, 4)  # Divided by the column count.
# The search starts with this fraction of the landmarks, within these bounds.
COARSE_FRACTION, MIN_COARSE_LANDMARKS, MAX_COARSE_LANDMARKS = 0.25, 64, 250
# More landmarks are tried while the best rule's effective degrees of freedom exceed this fraction of their count.
MAX_SATURATION = 0.7
MIN_SEARCH_ROWS, SEARCH_ROWS_PER_LANDMARK = 1500, 3
MAX_STANDARD_ERRORS = 3  # A gamma whose loss exceeds the minimum by more is not competitive.


@dataclass(frozen=True, slots=True, eq=False)
class GammaSearch:
    gammas: FloatArray  # (G,)
    squared_errors: FloatArray  # (G, S, n) of the held-out class indicators
    rows: IndexArray  # (n,) indices into the data
    weights: FloatArray

    @property
    def curve(self) -> TuningCurve:
        shrinkages = SHRINKAGES if self.squared_errors.shape[1] > 1 else np.zeros(1)
        losses = self.squared_errors @ (self.weights / self.weights.sum())
        return TuningCurve.from_losses({"gamma": self.gammas, "shrinkage": shrinkages}, losses, prefer_last=False)

    def find_competitive_indices(self, groups: IndexArray | None) -> IndexArray:
        """Return the indices of the gammas that a search on most of the same rows could choose."""
        weighted_errors = self.squared_errors * self.weights
        errors = weighted_errors[np.arange(len(self.gammas)), weighted_errors.sum(axis=2).argmin(axis=1)]
        units = self.rows if groups is None else groups[self.rows]
        differences = np.array([np.bincount(units, row) for row in errors - errors[errors.sum(axis=1).argmin()]])
        return np.flatnonzero(differences.sum(axis=1) <= MAX_STANDARD_ERRORS * np.linalg.norm(differences, axis=1))

    def select_rows(self, rows: IndexArray) -> GammaSearch:
        """Return the search that counts only the errors of `rows`."""
        return replace(self, weights=self.weights * np.isin(self.rows, rows))


class CalibratedScores(NamedTuple):
    coef: FloatArray  # (k, m) of the log likelihoods, on the features
    intercept: FloatArray
    curve: TuningCurve  # Of the shrinkage.
    held_out: HeldOutScores


class _GammaResult(NamedTuple):
    loss: float  # At the best shrinkage.
    saturation: float
    squared_errors: FloatArray  # (S, n)
    indices: IndexArray


def list_gammas(design: KernelDesign) -> FloatArray:
    return GAMMA_FACTORS / max(design.family.template.standardizer.varying_column_count, 1)


def search_gamma(design: KernelDesign, shrinkage: Shrinkage, candidates: IndexArray | None = None) -> GammaSearch:
    """Evaluate every gamma with a subset of the landmarks, and with more of them where they limit the best rule.

    The rules are fitted to the tuning sample alone. `candidates` restricts the search to those indices of the gammas.
    """
    template = design.family.template
    design = design.reduce_sample(max(MIN_SEARCH_ROWS, SEARCH_ROWS_PER_LANDMARK * template.feature_count))
    sample = design.sample
    gammas = list_gammas(design) if candidates is None else list_gammas(design)[candidates]
    count = int(np.clip(COARSE_FRACTION * template.feature_count, MIN_COARSE_LANDMARKS, MAX_COARSE_LANDMARKS))
    count = max(count, min(template.standardizer.varying_column_count, 2 * MIN_COARSE_LANDMARKS))
    evaluate = _build_evaluator(design, count, shrinkage)
    results = parallel_map(evaluate, gammas.tolist(), work=30 * len(sample.rows) * count**2)
    best = int(np.argmin([result.loss for result in results]))
    max_count = min(max(template.feature_count / 4, MIN_COARSE_LANDMARKS), template.feature_count - 1)  # To double.
    while results[best].saturation > MAX_SATURATION and count <= max_count and best + 1 < len(gammas):
        count *= 2
        evaluate = _build_evaluator(design, count, shrinkage)
        results[best] = evaluate(gammas[best])
        for index in range(best + 1, len(gammas)):  # Too few landmarks favor a small gamma.
            results[index] = evaluate(gammas[index])
            if results[index].loss >= results[best].loss:
                break
            best = index
    squared_errors, indices = np.array([result.squared_errors for result in results]), results[0].indices
    return GammaSearch(gammas, squared_errors, sample.rows[indices], sample.data.get_row_weights(indices))


def _build_evaluator(
    design: KernelDesign, landmark_count: int, shrinkage: Shrinkage
) -> Callable[[float], _GammaResult]:
    """Return the function that evaluates a gamma with at most `landmark_count` of the landmarks."""
    family, sample, codes = design.family, design.sample, design.family.landmark_codes
    assert family.landmark_products is not None
    selected = draw_stratified_sample(codes, landmark_count, landmark_count // (5 * len(design.data.classes)))
    products = design.products.take(selected, 1)
    landmark_products = family.landmark_products[np.ix_(selected, selected)]
    sample = replace(sample, removed_weights=sample.removed_weights * sample.expansion_weights)
    if isinstance(shrinkage, float):  # Keeps the ridge, which is proportional to the mean variance of the features.
        shrinkage /= shrinkage + (1 - shrinkage) * len(codes) / len(selected)

    def evaluate_gamma(gamma: float) -> _GammaResult:
        apply_kernel = replace(family.template, gamma=gamma).apply_kernel
        features = apply_kernel(products) @ build_basis(apply_kernel(landmark_products), ROW_JITTER)
        sum_rows = sample.build_summation(features)
        path, _, residuals, indices = _hold_out(sample, features, sum_rows(None), sum_rows, shrinkage)
        squared_errors, weights = residuals.compute_squared_errors(), sample.data.get_row_weights(indices)
        losses = squared_errors @ (weights / weights.sum())
        saturation = np.mean(path.eigenvalues * path.gains[losses.argmin()])
        return _GammaResult(losses.min(), saturation, squared_errors, indices)

    return evaluate_gamma


def _hold_out(
    sample: TuningSample, features: FloatArray, sums: FeatureSums, sum_rows: SumRows, shrinkage: Shrinkage
) -> tuple[RidgePath, FloatArray, HeldOutResiduals, IndexArray]:
    """Return the path of `sums`, its shrinkage values, the held-out residuals, and their indices into the sample."""
    shrinkages = list_shrinkages(shrinkage, sums)
    path = RidgePath.from_sums(sums, shrinkages)
    if sample.partitions is None:
        residuals = path.compute_residuals(features, sample.data.codes, sample.removed_weights)
        return path, shrinkages, residuals, np.arange(len(features))
    return path, shrinkages, *sample.compute_fold_residuals(features, sums, sum_rows, shrinkages)


def fit_calibrated_scores(
    sample: TuningSample, features: FloatArray, sums: FeatureSums, sum_rows: SumRows, shrinkage: Shrinkage
) -> CalibratedScores:
    """Fit to `sums`, and choose the shrinkage and the calibration by holding out the `features` of `sample`."""
    path, shrinkages, residuals, indices = _hold_out(sample, features, sums, sum_rows, shrinkage)
    statistics, weights = sums.weight_statistics, sample.data.get_row_weights(indices)
    losses = residuals.compute_squared_errors() @ (weights / weights.sum())
    curve = TuningCurve.from_losses({"shrinkage": shrinkages}, losses, prefer_last=True)
    best_index = shrinkages.tolist().index(curve.best["shrinkage"])
    weights = weights / np.bincount(indices)[indices]
    # The weights sum to the observations in the tuning sample, not to those that it represents.
    sampled_weight = (sample.data.get_row_weights() / sample.expansion_weights).sum()
    weights *= sampled_weight * statistics.observations_per_weight / weights.sum()
    present = np.flatnonzero(statistics.total_weights)
    codes = present.searchsorted(sample.data.codes[indices])
    scores = residuals.residuals[best_index, present] * residuals.scales[best_index]
    scores[codes, np.arange(len(codes))] += 1
    matrix, bias = fit_calibration(scores, codes, weights)
    bias -= np.log(np.bincount(codes, weights, len(present)).clip(1e-3))
    coef, intercept = path.compute_coefficients(best_index)
    coef[present], intercept[present] = matrix @ coef[present], matrix @ intercept[present] + bias
    log_likelihoods = np.zeros((len(coef), len(codes)))
    log_likelihoods[present] = matrix @ scores + bias[:, None]
    repeat_counts = (sample.data.get_row_weights() / sample.expansion_weights / sample.removed_weights)[indices]
    held_out = HeldOutScores(present[codes], weights, repeat_counts, log_likelihoods, np.empty((0, len(codes))))
    return CalibratedScores(coef, intercept, curve, held_out)
