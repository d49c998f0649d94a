"""Fitting to rows with missing values, by stochastic EM.

Conditional means would form a false mode between the true ones. Each missing value is therefore drawn from its
distribution given the row's class and observed values, first under the linear model and then under the mixture.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.held_out_sample import TARGET_CLASS_ROWS, TARGET_ROWS
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.subsampling import draw_stratified_sample
from discrim.core.missing.held_out import IncompleteRows
from discrim.core.missing.imputation import estimate_imputer
from discrim.core.missing.moments import allow_missing_values, compute_em_moments
from discrim.core.missing.typicality import convert_scaled_distances, get_full_rank
from discrim.core.mixture.marginal import MixtureScorer
from discrim.core.mixture.parameters import MixtureParameters
from discrim.core.mixture.sampling import RowSample, sort_rows
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.models.chunks import ChunkedData
from discrim.models.mixture.fit import MixtureFit, MixtureHyperparameters, build_fit, estimate_mixture
from discrim.models.mixture.outliers import Fences, choose_estimate
from discrim.models.mixture.training import MappedChunks, MixtureEstimate, TrainingInput, select_groups

MAX_REFINEMENT_ROUNDS = 3
SKEW_TOLERANCE = 1e-7
MAX_INHERITED_FRACTION = 0.02  # Of a column's information, which may still come from the starting parameters.


def fit_incomplete_rows(
    settings: MixtureHyperparameters,
    data: LabeledData,
    groups: IndexArray | None,
    rng: np.random.Generator,
    chunks: ChunkedData | None = None,
) -> MixtureFit:
    """Fit to `data` or, if that is a sample of `chunks`, to them."""
    estimate, rows = _estimate_incomplete_rows(settings, data, groups, rng, chunks), draw_incomplete_rows(data)
    statistics, sample = estimate.training.moments.weight_statistics, data.select_rows(rows)
    if settings.allows_subclasses and (fences := Fences.from_training(estimate.training, sample)):
        exclude = fences.exclude_outliers
        chunks = chunks and MappedChunks(chunks, data.classes, lambda chunk, _: exclude(allow_missing_values(chunk)))
        estimate = choose_estimate(estimate, _estimate_incomplete_rows(settings, exclude(data), groups, rng, chunks))
        sample = exclude(sample) if estimate.outlier_count else sample
    # A draw depends on its row's label, so held-out rows are scored on their observed values instead.
    scores = _score_folds(estimate, sample, select_groups(groups, rows), rng) or estimate.scores
    fit = build_fit(settings, estimate._replace(scores=scores), statistics)
    return attach_record(fit, fit.record, sample)


def _estimate_incomplete_rows(
    settings: MixtureHyperparameters,
    data: LabeledData,
    groups: IndexArray | None,
    rng: np.random.Generator,
    chunks: ChunkedData | None,
) -> MixtureEstimate:
    rows = draw_incomplete_rows(data)
    parameters = run_stochastic_em(settings, data.select_rows(rows), select_groups(groups, rows), rng)

    def complete_chunk(chunk: LabeledData, index: int) -> LabeledData:
        """Make the same draws in every pass."""
        return complete_rows(allow_missing_values(chunk), parameters, np.random.default_rng([seed, index]))

    if chunks is None:
        training = TrainingInput.from_data(complete_rows(data, parameters, rng), groups, rng)
    else:
        seed = int(rng.integers(2**32))
        training = TrainingInput.from_chunks(MappedChunks(chunks, data.classes, complete_chunk), rng)
    return estimate_mixture(settings, training)


def attach_record(fit: MixtureFit, record: HeldOutRecord, data: LabeledData) -> MixtureFit:
    """Return `fit` with a `record` that was measured on the incomplete rows of `data`."""
    max_missing_count = IncompleteRows(data, by_class=False).compute_max_missing_count()
    return replace(fit, record=replace(record, max_missing_count=max_missing_count))


def count_refinement_rounds(data: LabeledData) -> int:
    """Return how often to redraw. Each round keeps the missing fraction of the previous parameters' influence."""
    fraction = np.average(np.isnan(data.rows.read_dense()), axis=0, weights=data.weights).max()
    return 1 + int(np.count_nonzero(fraction ** np.arange(1, MAX_REFINEMENT_ROUNDS) > MAX_INHERITED_FRACTION))


def estimate_linear_mixture(data: LabeledData) -> MixtureParameters:
    return MixtureParameters.from_linear(estimate_imputer(compute_em_moments(data, by_class=False)))


def run_stochastic_em(
    settings: MixtureHyperparameters, data: LabeledData, groups: IndexArray | None, rng: np.random.Generator
) -> MixtureParameters:
    parameters = estimate_linear_mixture(data)
    if settings.covariance == "pooled" and not settings.allows_subclasses:
        return parameters
    for _ in range(count_refinement_rounds(data)):
        training = TrainingInput.from_data(complete_rows(data, parameters, rng), groups, rng)
        refined = estimate_mixture(settings, training).parameters
        if not refined.whiteners and len(refined.means) == len(data.classes):
            break
        parameters = refined
    return parameters


def complete_rows(data: LabeledData, parameters: MixtureParameters, rng: np.random.Generator) -> LabeledData:
    """Return `data` with draws for NaN. Identical rows get the same draws, whatever their order."""
    values, scorer = np.array(data.rows.read_dense()), MixtureScorer.from_parameters(parameters)
    columns = parameters.shared_whitener.columns
    rows, distinct_indices = _sort_incomplete_rows(data, columns)
    is_incomplete = np.isnan(values).any(axis=1)[rows]
    rows, (distinct, noise_indices) = rows[is_incomplete], np.unique_inverse(distinct_indices[is_incomplete])
    noise = np.zeros((len(distinct), values.shape[1]))
    noise[:, columns] = rng.standard_normal((len(distinct), len(columns))) * _compute_skew_signs(data)[columns]
    levels = rng.random(len(distinct))
    for code, indices in enumerate(split_rows_by_class(data.codes[rows], len(data.classes))):
        if len(indices):
            block, selected = values[rows[indices]], noise_indices[indices]
            values[rows[indices]] = scorer.draw_missing_values(block, code, noise[selected], levels[selected])
    # Rounding error in the means of a constant column must not separate the classes.
    is_constant = np.isclose(parameters.means, parameters.means[0], rtol=1e-13, atol=0).all(axis=0)
    is_constant[columns] = False
    values[:, is_constant] = parameters.means[0, is_constant]
    values[np.isnan(values)] = 0  # In rows without weight.
    return replace(data, rows=data.rows.with_values(values))


def draw_incomplete_rows(data: LabeledData) -> IndexArray:
    """Return the indices of a bounded sample, whose content does not depend on the order of the rows."""
    columns = np.arange(data.rows.shape[1])
    rows = data.find_weighted_rows() if len(data) <= TARGET_ROWS else _sort_incomplete_rows(data, columns)[0]
    return rows[draw_stratified_sample(data.codes[rows], TARGET_ROWS, TARGET_CLASS_ROWS)]


def _sort_incomplete_rows(data: LabeledData, columns: IndexArray) -> tuple[IndexArray, IndexArray]:
    filled = _fill_with_constants(data)
    return sort_rows(filled, ClassMoments.from_labeled_data(filled, by_class=False), columns)


def _compute_skew_signs(data: LabeledData) -> FloatArray:
    """Return 1 or -1 for each column. It orients the draws, so that negating a column only negates them."""
    values, weights = data.rows.read_dense(rows := data.find_weighted_rows()), data.get_row_weights(rows)
    minima, maxima = np.fmin.reduce(values), np.fmax.reduce(values)
    offsets = np.nan_to_num(values - (minima + maxima) / 2)  # The mean is below the midrange under a right skew.
    return np.asarray(np.where(weights @ offsets > SKEW_TOLERANCE * (weights @ np.abs(offsets)), -1.0, 1.0))


def _fill_with_constants(data: LabeledData) -> LabeledData:
    """Return complete rows, which serve only to order the rows and to identify duplicates."""
    values = data.rows.read_dense()
    weighted_values = values[data.find_weighted_rows()]
    minima, maxima = np.fmin.reduce(weighted_values), np.fmax.reduce(weighted_values)
    # The fraction is irrational, so that no observed value equals a constant.
    constants = np.nan_to_num((minima + maxima) / 2 - (maxima - minima) * _compute_skew_signs(data) / np.e**2)
    return replace(data, rows=data.rows.with_values(np.where(np.isnan(values), constants, values)))


def _score_folds(
    estimate: MixtureEstimate, data: LabeledData, groups: IndexArray | None, rng: np.random.Generator
) -> HeldOutScores | None:
    """Repeat stochastic EM without each fold, with the settings of `estimate`. Return None for too few rows."""
    chosen, moments, parts = estimate.parameters, estimate.training.moments, []
    settings = MixtureHyperparameters(np.bincount(chosen.component_classes), chosen.covariance_form, chosen.rank, False)
    sample = RowSample.from_data(_fill_with_constants(data), groups, moments, chosen.shared_whitener.columns, rng)
    weights = sample.draw_subsample(len(sample), moments.counts).weights
    distinct = replace(
        data.select_rows(sample.rows), weights=sample.own_weights / moments.weight_statistics.observations_per_weight
    )
    for fold in np.unique(sample.folds).tolist():
        with suppress(InputError):  # The other folds may have one class only.
            training = distinct.select_rows(np.flatnonzero(sample.folds != fold))
            scorer = MixtureScorer.from_parameters(parameters := run_stochastic_em(settings, training, None, rng))
            has_weight, gaussians = training.sum_class_weights() > 0, scorer.component_scorer.gaussians
            rows = np.flatnonzero((sample.folds == fold) & has_weight[sample.codes])
            if not len(rows):
                continue
            block, codes = distinct.rows.read_dense(rows), sample.codes[rows]
            log_likelihoods = np.where(has_weight[:, None], scorer.compute_log_likelihoods(block, has_weight), -np.inf)
            scores, full_rank = gaussians.compute_scores(block), get_full_rank(gaussians)
            distances = parameters.rule.take_class_minima(scores.distances)[codes, np.arange(len(rows))]
            ranks = np.maximum(scores.ranks, 1)
            distances = convert_scaled_distances(
                distances, ranks, full_rank, float(np.median(distances * full_rank / ranks))
            )
            part = HeldOutScores(codes, weights[rows], sample.repeat_counts[rows], log_likelihoods, distances[None])
            parts.append(part.select_rows(scores.ranks > 0))
    return HeldOutScores.concatenate(parts) if sum(len(part.codes) for part in parts) > 1 else None
