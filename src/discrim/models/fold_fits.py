"""A model's held-out scores on shared folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.fold_set import FoldSet
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.held_out_source import compute_scored_weights
from discrim.core.rules.scoring import compute_log_probabilities
from discrim.core.runtime.arrays import FloatArray
from discrim.models.fitted_model import ModelFit, evaluate_fit


@dataclass(frozen=True, slots=True, eq=False)
class FoldFits:
    log_likelihoods: Sequence[FloatArray]  # (k, m) for each fold's test rows, and -inf for a class that it lacks.
    needs_calibration: bool = False  # Whether the model would scale them by an inverse temperature.
    fit_all_rows: Callable[[], ModelFit] | None = None  # Fits `FoldSet.data` without tuning again.


def compute_log_likelihoods(fit: ModelFit, rows: FeatureMatrix) -> FloatArray:
    """Return the (k, m) scores of the uncalibrated rule without priors, for rows that may contain NaN."""
    bias = np.where(fit.class_weights > 0, 0, -np.inf)
    scores = evaluate_fit(
        fit, rows, lambda fit, rows: compute_log_probabilities(fit.get_uncalibrated_rule(), rows, bias)
    )
    return np.asarray(scores.T)


def collect_fold_fits(results: Sequence[tuple[FloatArray, bool]]) -> FoldFits:
    """Combine each fold's log likelihoods and its fit's `is_calibrated`."""
    return FoldFits([scores for scores, _ in results], any(is_calibrated for _, is_calibrated in results))


def build_fold_record(folds: FoldSet, log_likelihoods: Sequence[FloatArray], calibrates: bool) -> HeldOutRecord | None:
    """Return the record of a bounded sample of the test rows, or None if fewer than two rows were scored."""
    data, rows = folds.data, np.concatenate([fold.test_rows for fold in folds.folds])
    statistics, scores = data.compute_weight_statistics(), np.concatenate(log_likelihoods, axis=1)
    weights, codes = compute_scored_weights(data, statistics)[rows], data.codes[rows]
    is_scored = (weights > 0) & (scores[codes, np.arange(len(rows))] > -np.inf)
    if (count := np.count_nonzero(is_scored)) < 2:
        return None
    held_out = HeldOutScores(
        codes[is_scored], weights[is_scored], np.ones(count), scores[:, is_scored], np.empty((0, count))
    )
    return HeldOutRecord.from_scores(held_out, statistics.total_weights, calibrates)
