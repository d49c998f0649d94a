"""The compared models, fitted to all the rows."""

from dataclasses import dataclass, replace
from typing import Any, cast

from discrim.analysis.comparison.runner import Comparison
from discrim.analysis.comparison.work_plan import limit_rows
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.imputation import impute_rows
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.models.access import fit_data, get_fitted_model, set_fitted_model
from discrim.models.base import Discriminant
from discrim.models.fitted_model import evaluate_fit
from discrim.models.gaussian_fit import GaussianFit
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.validation.assessment import Assessment, OutOfFoldPredictions
from discrim.validation.fold_prediction import score_rows


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """One rule fitted to all the rows, with its cross-validated and its training assessment."""

    model: Any
    held_out: Assessment
    training: Assessment


@dataclass(frozen=True, slots=True, eq=False)
class Candidates:
    fitted: dict[str, Candidate]  # Simplest first.
    n_folds: int
    notes: tuple[str, ...]  # What was sampled, simplified or omitted, and why.


def fit_candidates(comparison: Comparison, preprocessor: Preprocessor, data: LabeledData, best_name: str) -> Candidates:
    """Fit the cross-validated models to `data`, which is the output of `preprocessor`.

    If the comparison used a sample of the rows, so do the fits of all but the linear rule and `best_name`.
    """
    fitted, notes, folds, plan = {}, list(comparison.notes), comparison.folds, comparison.comparator.plan
    for name, held_out in comparison.assessments.items():
        model, fitter = comparison.models[name], comparison.final_fitters[name]
        steps, training, units = folds.preprocessor, folds.fold_set.data, folds.fold_set.groups
        if comparison.is_subsampled and name in ("linear", best_name):
            fitter, steps, training, units = None, preprocessor, data, comparison.scheme.units
        # The warnings are reported as findings.
        with comparison.comparator.report_failure(name, notes), suppress_assumption_warnings():
            fit = fit_data(model, training, units) if fitter is None else fitter()
            set_fitted_model(model, fit.run_diagnostics(), steps)
            assessment = assess_fitted_model(model, training, units, limit_rows(training, plan.scored_row_count))
            fitted[name] = Candidate(model, held_out, assessment)
    return Candidates(fitted, len(folds.fold_decisions), tuple(notes))


def fill_sample(data: LabeledData, candidates: Candidates) -> LabeledData:
    """Return `data` with the linear rule's conditional means for any missing values."""
    if not data.rows.has_missing_values():
        return data
    return impute_rows(data, cast("GaussianFit", get_fitted_model(candidates.fitted["linear"].model).fit).parameters)


def assess_fitted_model(
    model: Discriminant, data: LabeledData, groups: IndexArray | None, indices: IndexArray
) -> Assessment:
    """Assess a fitted model on the rows at `indices` of preprocessed `data`, which has its list of classes."""
    state, rows = get_fitted_model(model), data.rows if len(indices) == len(data) else data.rows.select_rows(indices)
    scores = evaluate_fit(state.fit, rows, lambda fit, rows: score_rows(fit.rule, rows, state.decision))
    decision = state.decision if len(indices) == len(data) else replace(state.decision, has_specified_priors=True)
    return Assessment(data, groups, decision, OutOfFoldPredictions(indices, *scores))
