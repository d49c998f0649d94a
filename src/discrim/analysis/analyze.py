"""The whole analysis, from a file or a table to a verdict."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from discrim.analysis import diagnostics, result_tables
from discrim.analysis.candidates import Candidate, fill_sample, fit_candidates
from discrim.analysis.casewise import build_casewise_table
from discrim.analysis.class_difference import run_class_difference_test
from discrim.analysis.classical_results import ClassicalResults
from discrim.analysis.comparison.field import add_mixture_rule, compare_rules
from discrim.analysis.comparison.recalibration import recalibrate_best_rule
from discrim.analysis.comparison.runner import Comparator
from discrim.analysis.comparison.serial_folds import choose_folds
from discrim.analysis.comparison.suspected_codes import check_code_artifact
from discrim.analysis.comparison.work_plan import WorkPlan
from discrim.analysis.decision_record import DecisionRecord
from discrim.analysis.holdout import assess_test_rows
from discrim.analysis.model_tables import build_model_tables
from discrim.analysis.result import Analysis
from discrim.analysis.screening import Screening, compute_screening, validate_screening_parameters
from discrim.analysis.table import Tables
from discrim.analysis.validation_scheme import choose_scheme, detect_serial_dependence
from discrim.analysis.verdict import build_verdict
from discrim.core.covariance.estimability import require_two_classes
from discrim.core.covariance.work_estimate import ProblemSize
from discrim.core.data.labeled_data import LabeledData
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.parameter_validation import validate_choice
from discrim.core.runtime.threads import limit_blas_threads_for_shape
from discrim.datasets.dataset import Dataset
from discrim.datasets.label_normalization import match_label, match_label_keys
from discrim.datasets.loading import load_dataset
from discrim.datasets.row_selection import HoldoutTable
from discrim.io.options import ReadOptions
from discrim.models.linear import LinearDiscriminant
from discrim.models.registry import get_model_spec
from discrim.monitoring.profiling import attach_profile
from discrim.stats.fisher import FisherAnalysis, fisher
from discrim.validation.stability import Stability, stability
from discrim.validation.weights import resolve_weights

MAX_LABEL_COLUMNS = 5
MIN_RESAMPLES, MAX_RESAMPLES = 30, 100
RESAMPLED_ROW_SECONDS, RESAMPLED_CLASS_SECONDS = 3e-7, 1e-5
TARGET_RESAMPLING_SECONDS, MAX_RESAMPLING_SECONDS = 0.3, 3.0  # Estimated, on one core.


def analyze(
    data: Any,
    label: str | Sequence[str],
    *,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    priors: Any = None,
    costs: Any = None,
    groups: Any = None,
    weights: Any = None,
    test: Any = None,
    positive: Any = None,
    prevalence: float | None = None,
    stepwise: bool = False,
    missing: str = "fill",
    transform: str | Sequence[str] = "auto",
    model: str | None = None,
    shrinkage: float | str | None = None,
    casewise: bool = False,
    weight_type: str | None = None,
    dependence: str = "auto",
    where: Any = None,
    test_where: Any = None,
    test_sheet: str | int | None = None,
    numeric: Sequence[str] | None = None,
    transpose: bool = False,
    **file_options: Any,
) -> Analysis:
    """Compare rules, test their assumptions, and say which to use.

    Parameters
    ----------
    data : path or table
    label : str or list of str
        The column that holds the classes, or several columns whose combinations are the classes.
    features, ignore : list of str, optional
        The columns to use, or to leave out. By default all are used, but for
        identifiers, row numbers and dates.
    priors, costs
        As for `LinearDiscriminant`.
    groups, weights : str or array, optional
        The column of groups whose rows stay in one fold, and that of row weights.
    test : path or table, optional
        More labeled rows, on which the recommended rule is assessed.
    positive, prevalence : optional
        The class to screen for, and its proportion where the test will be used. Unless
        `priors` are given, that proportion becomes its prior.
    stepwise : bool
        Whether to choose columns stepwise, which is then repeated inside every fold.
    missing : "fill" or "drop"
        Whether rows with missing values are fitted by EM and classified from their observed columns, or left out.
    transform : str or list of str
        "auto" transforms skewed columns if that clearly helps. Otherwise "none", or entries such as ``"log:a,b"``,
        ``"sqrt:c"`` and ``"clr:d,e,f"``.
    model : str, optional
        The rule to use, such as "quadratic". The others are still compared with it.
    shrinkage : float, "auto" or "cv", optional
        For the linear, regularized and quadratic rules, and for `model`.
    casewise : bool
        Whether to build `Analysis.casewise`, which has every row of the table.
    weight_type : "frequency" or "sampling"
        Whether a weight of 3 stands for three identical cases, or for one case that represents three. It is required
        for whole-number weights other than 0 and 1.
    dependence : "auto" or "none"
        Whether to look for subjects, copies and serial dependence among the rows, and validate accordingly.
    where : str, list of str or dict, optional
        The rows to use, as in ``"site=A,B"``, ``"site!=C"`` or ``{"site": ["A", "B"]}``. All conditions must hold.
    test_where : str, list of str or dict, optional
        The test rows, in `test` or else in `data`, where they are then not training rows.
    test_sheet : str or int, optional
        The sheet of the test rows, in `test` or else in `data`.
    numeric : list of str, optional
        Columns to read as numbers, such as codes with value labels.
    transpose : bool
        Whether the table has one sample in each column, and the variable names in its first column or its index.
    **file_options
        How to read a file that is ambiguous: see `ReadOptions`.
    """
    is_name_list = isinstance(label, list | tuple) and 0 < len(set(map(str, label))) == len(label) <= MAX_LABEL_COLUMNS
    if np.ndim(label) and not is_name_list:
        raise InputError("label must be the name of a column, got an array. Put the labels into the table first.")
    if model is not None:
        get_model_spec(model)
    detect_dependence = validate_choice("dependence", dependence, ("auto", "none")) == "auto"
    options = ReadOptions.from_mapping(file_options | {"where": where, "numeric": numeric, "transpose": transpose})
    holdout = HoldoutTable.from_arguments(data, options, test, test_where, test_sheet)
    with_cases = bool(casewise)
    dataset = load_dataset(
        data, label, features, ignore, groups, weights, missing, options, detect_dependence, holdout, with_cases
    )
    weight_type = weight_type or dataset.stored_weight_type
    dataset = _resolve_dataset_weights(dataset, weight_type)
    encoded, classes = dataset.incomplete_data or dataset.data, dataset.data.classes
    require_two_classes(classes, encoded.sum_class_weights())
    priors, costs = match_label_keys(priors, classes), match_label_keys(costs, classes)
    positive = None if positive is None else match_label(positive, classes)
    decision = _build_decision(encoded, priors, costs, positive, prevalence)
    if from_prevalence := priors is None and prevalence is not None:
        priors = decision.priors.tolist()
    requested = dataset.preprocessor.with_transform(transform)
    if stepwise:  # Each fold repeats the selection.
        requested = replace(requested, selected=tuple(requested.output_indices.tolist()))
    fixed = replace(requested, learns_transforms=False)
    comparator = Comparator(
        encoded, WorkPlan.from_size(ProblemSize.from_data(encoded)), priors, costs, model, shrinkage
    )

    with limit_blas_threads_for_shape(encoded.rows.shape):
        classical = ClassicalResults.from_dataset(dataset, fixed, decision)
        scheme, findings = choose_scheme(dataset, detect_dependence)
        automatic = requested if requested.learns_transforms else None
        compare = partial(compare_rules, comparator, fixed, automatic, classical.has_outliers)
        comparison = compare(scheme)
        if detect_dependence and dataset.groups is None and (serial := detect_serial_dependence(dataset, scheme.units)):
            comparison = choose_folds(comparison, serial, compare)
        if dataset.suspected_missing_mask is not None:
            comparison = check_code_artifact(comparison, dataset.suspected_missing_mask)
        comparison, calibration_findings = recalibrate_best_rule(add_mixture_rule(comparison))
        difference = run_class_difference_test(dataset.data, comparison.resampling_scheme)
        p_value, (preprocessor, training) = difference.p_value if difference else 1.0, comparison.preprocess_all_rows()
        selection = comparison.select(comparison.assessments, p_value)
        candidates = fit_candidates(comparison, preprocessor, training, list(comparison.assessments)[selection.chosen])
        sample, scheme = fill_sample(training, candidates), comparison.scheme
    if len(candidates.fitted) < len(comparison.assessments):  # A rule that fitted every fold failed on all the rows.
        selection = comparison.select({key: value.held_out for key, value in candidates.fitted.items()}, p_value)
    name, best = list(candidates.fitted.items())[selection.chosen]
    test_assessment, test_findings = None, list[Finding]()
    if holdout is not None:
        test_assessment, test_findings = assess_test_rows(best.model, holdout, dataset, training, weight_type)
    attach_profile(final_model := copy.copy(best.model), training)  # The candidate keeps all columns, for the report.

    fisher_analysis = _run_fisher_analysis(classical.data)
    bootstrap = _run_bootstrap(sample, comparison.resampling_scheme.units)
    validity = result_tables.describe_invalid_tests(stepwise, scheme)
    confusions = {
        "confusion": (f"Cross-validated confusion of the {name} rule", best.held_out),
        "training_confusion": (f"Training confusion of the {name} rule", best.training),
        "test_confusion": (f"Confusion of the {name} rule on the test rows", test_assessment),
    }
    tables = Tables(
        {"models": result_tables.build_model_table(candidates, scheme)}
        | {
            key: result_tables.build_confusion_table(title, result)
            for key, (title, result) in confusions.items()
            if result
        }
        | build_model_tables(candidates, name, dataset.row_numbers)
        | result_tables.annotate_test_tables(classical.tables, validity)
        | {"fisher": result_tables.build_fisher_table(fisher_analysis, len(classes))}
    )
    findings = [*dataset.findings, *findings, *comparison.findings, *test_findings]
    findings += diagnostics.collect_findings(candidates, selection, tables, classical.statistics["box_m"], bootstrap)
    findings += diagnostics.check_outliers(
        tables, candidates, name, dataset.row_numbers, bool(comparison.preprocessor.learns_transforms)
    )
    findings += [calibration_findings[name]] if name in calibration_findings else []
    findings = diagnostics.sort_by_severity(findings)
    return Analysis(
        verdict=build_verdict(candidates, selection, comparison, difference, findings, test_assessment),
        findings=findings,
        model=final_model,
        tables=tables,
        candidates=candidates,
        decision=DecisionRecord.from_model(candidates.fitted["linear"].model, from_prevalence),
        covariance_price=diagnostics.compute_covariance_price(candidates, selection),
        fisher=fisher_analysis,
        stability=bootstrap,
        screening=_run_screening(best, positive, prevalence),
        test=test_assessment,
        dataset=dataset,
        sample=sample,
        statistics=classical.statistics,
        validity=validity,
        validation=scheme,
        permutation_test=difference,
        requested_model=model,
        is_screening_requested=positive is not None,
        casewise=build_casewise_table(dataset, comparison, candidates, name) if with_cases else None,
    )


def _resolve_dataset_weights(dataset: Dataset, weight_type: str | None) -> Dataset:
    weights = resolve_weights(dataset.data.weights, weight_type, "weights")
    incomplete_data = dataset.incomplete_data and replace(dataset.incomplete_data, weights=weights)
    return replace(dataset, data=replace(dataset.data, weights=weights), incomplete_data=incomplete_data)


def _build_decision(data: LabeledData, priors: Any, costs: Any, positive: Any, prevalence: float | None) -> Decision:
    """Validate the settings. Unless `priors` are given, `prevalence` is the prior of the `positive` class."""
    decision = Decision.from_settings(priors, costs, data.classes, data.sum_class_weights())
    if positive is not None:
        validate_screening_parameters(data.classes, decision, positive, prevalence)
    elif prevalence is not None:
        raise InputError(f"prevalence={prevalence!r} needs a positive class, whose proportion it is. Name one.")
    if priors is not None or prevalence is None:
        return decision
    others = decision.priors * (data.classes != positive)
    return replace(
        decision, priors=np.where(data.classes == positive, prevalence, (1 - prevalence) * others / others.sum())
    )


def _run_fisher_analysis(data: LabeledData) -> FisherAnalysis | None:
    with suppress(InputError):  # The means coincide.
        return fisher(data.rows, data.classes[data.codes], data.weights) if len(data.classes) == 2 else None
    return None


def _run_bootstrap(data: LabeledData, groups: IndexArray | None) -> Stability | None:
    size = ProblemSize.from_data(data)
    seconds = size.estimate_pass_seconds() + size.estimate_factorization_seconds()
    seconds += RESAMPLED_ROW_SECONDS * size.row_count + RESAMPLED_CLASS_SECONDS * size.class_count
    count = min(max(int(TARGET_RESAMPLING_SECONDS / seconds), MIN_RESAMPLES), MAX_RESAMPLES)
    if count * seconds <= MAX_RESAMPLING_SECONDS:
        with suppress(InputError):  # There is no canonical axis, or a resample has too few rows.
            weight_type = "sampling" if data.compute_weight_statistics().fractional_row_count else "frequency"
            resampling: dict[str, Any] = {"groups": groups, "sample_weight": data.weights, "weight_type": weight_type}
            return stability(LinearDiscriminant(), data.rows, data.codes, count, random_state=0, **resampling)
    return None


def _run_screening(candidate: Candidate, positive: Any, prevalence: float | None) -> Screening | None:
    """Screen for the positive class or, of two classes, for the rarer one."""
    assessment, decision, labels = candidate.held_out, candidate.held_out.decision, candidate.held_out.classes.tolist()
    if positive is None:
        if len(labels) > 2 or not decision.priors.all():
            return None
        class_weights = candidate.training.data.sum_class_weights()
        positive = labels[int(class_weights[1] <= class_weights[0])]
    code = labels.index(positive)
    other_priors = np.where(np.arange(len(labels)) == code, 0, decision.priors)
    regrets = decision.regrets[code], decision.regrets[:, code]
    miss_cost, false_alarm_cost = (float(side @ other_priors / other_priors.sum()) for side in regrets)
    if min(miss_cost, false_alarm_cost) <= 0:
        return None
    return compute_screening(assessment, positive, prevalence, miss_cost, false_alarm_cost)
