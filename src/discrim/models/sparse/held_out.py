"""Calibration, prediction sets and typicality from the tuning folds, each of which selected its own columns."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from discrim.core.covariance.oas import MIN_AUTO_SHRINKAGE
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.missing.held_out import IncompleteRows
from discrim.core.missing.moments import compute_em_moments
from discrim.core.missing.typicality import convert_scaled_distances, get_full_rank
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.typicality import EmpiricalDistribution, Typicality
from discrim.core.runtime.errors import InputError
from discrim.core.sparse.folds import SelectionSample
from discrim.core.sparse.tuning import FoldResult, Selection
from discrim.models.gaussian_fit import GaussianFit


def fit_shrunk_gaussian(moments: ClassMoments) -> GaussianFit:
    """Return a linear rule whose shrinkage needs no tuning, and is therefore alike in all folds."""
    p, dof = moments.n_features, max(moments.weight_statistics.pooled_dof, 0)
    return GaussianFit.from_moments(GaussianHyperparameters(shrinkage=max(p / (p + dof), MIN_AUTO_SHRINKAGE)), moments)


def attach_fold_scores(
    fit: GaussianFit, sample: SelectionSample, selection: Selection, is_projection: bool, calibrates: bool
) -> GaussianFit:
    """Return `fit`, of the selected columns, with the record and the typicality of the folds.

    The record describes the rules on the lasso's projections if `is_projection`, and otherwise rules like `fit`.
    """
    data, parts, is_pending = sample.data, [], np.ones(len(sample.data), dtype=bool)
    rank = get_full_rank(fit._numeric_gaussians)
    for result in selection.folds:
        rows = np.flatnonzero(result.fold.test_counts)
        if len(result.columns) and (is_new := is_pending[rows]).any():  # Repeated partitions score a row once.
            with suppress(InputError):  # The fold has one row in every class.
                parts.append(_score_fold(sample, result, rank, is_projection).select_rows(is_new))
                is_pending[rows] = False
    if not parts or fit.moments is None:
        return fit
    scores, counts = HeldOutScores.concatenate(parts), fit.moments.weight_statistics.effective_counts
    max_missing_count = IncompleteRows(data.select_columns(selection.columns), False).compute_max_missing_count()
    record = replace(
        HeldOutRecord.from_scores(scores, fit.class_weights, calibrates), max_missing_count=max_missing_count
    )
    distribution = EmpiricalDistribution.from_distances(scores.distances[0], scores.weights)
    typicality = Typicality((distribution,) * len(counts), counts / (counts + 1))
    return replace(fit, measured_record=record, measured_typicality=typicality)


def _score_fold(sample: SelectionSample, result: FoldResult, rank: int, is_projection: bool) -> HeldOutScores:
    """Score the test rows in the fold's own columns. Distances are converted to those in `rank` columns."""
    data = sample.data.select_columns(result.columns)
    moments = compute_em_moments(replace(data, weights=result.fold.training_counts), by_class=False)
    rows, counts = np.flatnonzero(result.fold.test_counts), moments.weight_statistics.effective_counts
    fit, block, log_likelihoods = fit_shrunk_gaussian(moments), data.rows.read_dense(rows), result.log_likelihoods
    if not is_projection:
        log_likelihoods = fit.get_incomplete_row_scorer().compute_log_likelihoods(block, counts > 0)
        log_likelihoods[counts == 0] = -np.inf
    scores = fit._numeric_gaussians.compute_scores(fit._select_numeric(block))
    codes, ranks = data.codes[rows], np.maximum(scores.ranks, 1)
    distances = scores.distances[codes, np.arange(len(rows))] * (counts / (counts + 1))[codes]
    distances = convert_scaled_distances(
        distances.clip(max=1e100), ranks, rank, float(np.median(distances * rank / ranks))
    )
    return HeldOutScores(
        codes, data.get_row_weights(rows), sample.repeat_counts[rows], log_likelihoods, distances[None]
    )
