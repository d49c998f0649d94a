"""Estimation by EM on the columns themselves, for data with few columns and enough rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from discrim.core.data.held_out_sample import TARGET_ROWS
from discrim.core.data.labeled_data import LabeledData
from discrim.core.mixture.coordinates import Coordinates
from discrim.core.mixture.em import MixtureBatch, SubclassSums, TrainingBatch, estimate_mixtures, run_em
from discrim.core.mixture.evaluation import Candidate, FoldEvaluator
from discrim.core.mixture.parameters import MixtureParameters
from discrim.core.mixture.passes import accumulate_sums, select_member
from discrim.core.mixture.sampling import FOLD_COUNT, RowSample
from discrim.core.mixture.search import SEARCH_ITERATIONS, MixtureSearch, SearchSpace, fit_requested_mixtures
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import compute_squared_norms
from discrim.models.mixture.training import MixtureEstimate, TrainingInput

MAX_COLUMNS, MIN_DOF_PER_COLUMN = 64, 2
EM_PASSES = 2
MAX_SINGLE_PASS_OVERLAP = 0.05  # If the rows' subclasses are this certain, one EM step nearly converges.
MAX_FINALIST_LOSS_RATIO = 1.5


def supports_direct_estimation(training: TrainingInput) -> bool:
    column_count = len(training.independent_columns)
    if not 0 < column_count <= MAX_COLUMNS:
        return False
    sample = training.distinct_rows
    is_spread = np.ptp(sample.folds[sample.codes == np.bincount(sample.codes).argmax()]) > 0
    return bool(is_spread and len(sample) - len(training.data.classes) >= MIN_DOF_PER_COLUMN * column_count)


def estimate_directly(training: TrainingInput, space: SearchSpace) -> MixtureEstimate:
    data, linear, sample = training.data, training.linear_parameters, training.draw_sample(training.max_search_rows)
    coordinates = Coordinates.from_columns(data, sample, training.moments, training.independent_columns)
    is_partial = training.chunks is not None or len(sample) < len(training.distinct_rows)
    counts, forms, search = space.subclass_counts, space.covariance_forms, None
    batch = TrainingBatch.from_sample(data, sample, coordinates, not is_partial or counts is None or len(forms) > 1)
    if counts is None or len(forms) > 1:
        selected = (search := MixtureSearch(space, FoldEvaluator.from_batch(batch))).run()
        mixtures, rank = selected.mixtures, selected.rank
    else:
        mixtures, rank = fit_requested_mixtures(batch, counts, forms == ("pooled",)), space.rank
    if is_partial:  # More rows can change the order of settings that were close on the sample.
        finalists = [mixtures] if search is None else _list_finalists(search, selected)
        batch = TrainingBatch.from_sample(data, training.draw_sample(max(TARGET_ROWS, len(sample))), coordinates)
        mixtures, *others = _refit_to_all_rows(training, batch, finalists)
    evaluator = FoldEvaluator.from_batch(batch)
    if is_partial and search is not None:
        evaluations = (evaluator.evaluate(finalist, space.list_ranks(finalist)) for finalist in [mixtures, *others])
        selected = evaluator.comparison.select_candidate([*chain.from_iterable(evaluations)])
        mixtures, rank = selected.mixtures, selected.rank
    scores = evaluator.compute_scores(mixtures, rank)
    if linear.separators is not None:  # A training row equals its class mean in every separator.
        rule = LinearRule.from_separators(linear.means, linear.class_weights, linear.separators)
        distances = np.array(
            [compute_squared_norms(rule.whiten_mean_differences(code)) for code in range(len(rule.means))]
        )
        scores = scores._replace(log_likelihoods=scores.log_likelihoods - distances[:, scores.codes] / 2)
    parameters = MixtureParameters.from_batch(mixtures, linear, rank)
    holds_rows = parameters.reveals_rows(training.moments.weight_statistics.row_counts)
    return MixtureEstimate(training, parameters, scores, coordinates.shrinkage, holds_rows, search)


def refit_directly(
    training: TrainingInput, reference: LabeledData, coordinates: Coordinates, start: MixtureBatch, rank: int | None
) -> MixtureParameters:
    """Run EM from the responsibilities that `start` gives to `reference`: the same rows, in its own columns."""
    linear, sample = training.linear_parameters, RowSample.from_all_rows(training.data)
    if len(training.independent_columns) == 0:
        return MixtureParameters.from_linear(linear)
    classes = TrainingBatch.from_sample(reference, sample, coordinates, with_folds=False).classes
    responsibilities = [start.compute_responsibilities(code, rows.residuals, None) for code, rows in enumerate(classes)]
    coordinates = Coordinates.from_columns(training.data, sample, training.moments, training.independent_columns)
    batch = TrainingBatch.from_sample(training.data, sample, coordinates, with_folds=False)
    iterations = SEARCH_ITERATIONS if len(sample) <= training.max_search_rows else 0
    mixtures = run_em(batch, responsibilities, start.is_pooled, iterations)[0]
    return MixtureParameters.from_batch(mixtures, linear, rank)


def _list_finalists(search: MixtureSearch, selected: Candidate) -> list[MixtureBatch]:
    """Return the selected mixtures, the best of the other covariance form, and those without subclasses."""
    comparison = search.evaluator.comparison
    others = [each for each in search.candidates if each.mixtures.is_pooled != selected.mixtures.is_pooled]
    finalists = [each for each in search.candidates if not each.has_subclasses]
    finalists += [comparison.select_candidate(others)] if others else []
    max_loss = MAX_FINALIST_LOSS_RATIO * comparison.fractions @ selected.losses
    finalists = [selected, *(each for each in finalists if comparison.fractions @ each.losses <= max_loss)]
    return list(dict.fromkeys(candidate.mixtures for candidate in finalists))


def _refit_to_all_rows(
    training: TrainingInput, batch: TrainingBatch, finalists: list[MixtureBatch]
) -> list[MixtureBatch]:
    """Continue EM on all the rows. The last M step is repeated without each fold of `batch`, or without its groups."""
    coordinates, per_weight = batch.coordinates, training.moments.weight_statistics.observations_per_weight

    def run_e_step(mixtures: list[MixtureBatch]) -> list[SubclassSums]:
        return training.reduce(partial(accumulate_sums, coordinates=coordinates, mixtures=mixtures), _merge_sums)

    def run_m_step(mixture: MixtureBatch, sums: SubclassSums) -> MixtureBatch:
        scaled = SubclassSums(*(array * per_weight for array in sums))
        return estimate_mixtures(scaled, mixture.component_classes, coordinates)

    mixtures = list(map(select_member, finalists))
    for _ in range(EM_PASSES - 1):
        if pending := [mixture for mixture in mixtures if _compute_overlap(mixture, batch) > MAX_SINGLE_PASS_OVERLAP]:
            updated = dict(zip(pending, map(run_m_step, pending, run_e_step(pending), strict=True), strict=True))
            mixtures = [updated.get(mixture, mixture) for mixture in mixtures]
    totals = run_e_step(mixtures)
    held_out = batch.sample if training.groups is None else training.distinct_rows
    removed = []
    for fold in range(FOLD_COUNT):
        in_fold = held_out.folds == fold
        test_data = replace(
            training.data.select_rows(held_out.rows[in_fold]), weights=held_out.own_weights[in_fold] / per_weight
        )
        removed.append(accumulate_sums(test_data, coordinates, mixtures))
    return [
        run_m_step(mixture, total.subtract_folds(parts))
        for mixture, total, *parts in zip(mixtures, totals, *removed, strict=True)
    ]


def _compute_overlap(mixture: MixtureBatch, batch: TrainingBatch) -> float:
    """Return the mean probability that a row is not in its most probable subclass."""
    certain_weight = sum(
        mixture.compute_responsibilities(code, rows.residuals, None)[-1].max(axis=0) @ rows.weights[-1]
        for code, rows in enumerate(batch.classes)
    )
    return float(1 - certain_weight / batch.sample.weights.sum())


def _merge_sums(chunk_sums: Sequence[list[SubclassSums]]) -> list[SubclassSums]:
    return [SubclassSums.merge(terms) for terms in zip(*chunk_sums, strict=True)]
