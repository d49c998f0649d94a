"""The generated Methods paragraph, which states what an analysis did."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np

from discrim.analysis.model_selection import RARE_CLASS_RATIO
from discrim.analysis.model_tables import get_model_settings
from discrim.analysis.result import Analysis
from discrim.core.rules.calibration import get_calibration
from discrim.core.runtime.findings import format_label, format_labels, format_list
from discrim.models.access import get_fitted_model
from discrim.preprocessing.preprocessor import DEFAULT_F_ENTER, DEFAULT_F_REMOVE
from discrim.preprocessing.transforms import LearnedTransform
from discrim.report.content.blocks import Paragraph
from discrim.report.content.criteria import is_judged_by_cost, is_prior_weighted
from discrim.report.labels import format_setting, truncate_label

MAX_LISTED_COSTS = 6
COVARIANCE_DESCRIPTIONS = {
    "pooled": "a pooled covariance",
    "class": "a covariance for each class",
    "subclass": "a covariance for each subclass",
}


def describe_methods(analysis: Analysis) -> Paragraph:
    sentences = [
        *_describe_data(analysis),
        *_describe_preprocessing(analysis),
        *_describe_decision(analysis),
        *_describe_validation(analysis),
        *_describe_optional_rules(analysis),
        *_describe_selection(analysis),
        *_describe_calibration(analysis),
        *_describe_classical_tests(analysis),
    ]
    return Paragraph(" ".join(sentences), "Methods.")


def describe_classical_differences(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence for each way in which the columns of the classical tables differ from the rules'."""
    preprocessor = analysis.candidates.fitted["linear"].model.encoding_
    if any(isinstance(step, LearnedTransform) for step in preprocessor.transforms):
        yield "The classical tests and tables do not use the learned transforms, so they describe another linear rule."
    if "stepwise" in analysis.tables and "univariate" in analysis.tables:
        names, rule_names = analysis.tables["univariate"].index.tolist(), preprocessor.output_names.tolist()
        additions, omissions = [n for n in names if n not in rule_names], [n for n in rule_names if n not in names]
        changes = [f"adds {format_labels(additions)}"] * bool(additions)
        changes += [f"omits {format_labels(omissions)}"] * bool(omissions)
        if changes:
            yield (
                "The stepwise table repeats the selection on the rows and columns of the classical tables. "
                f"Compared with the selection that the rules use, it {' and '.join(changes)}."
            )


def _join_words(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _describe_data(analysis: Analysis) -> Iterator[str]:
    dataset, data = analysis.dataset, analysis.dataset.data
    counts = np.bincount(data.codes, minlength=len(data.classes))
    classes = format_list(
        [
            f"{count:,} in class {truncate_label(format_label(label))}"
            for label, count in zip(data.classes, counts, strict=True)
        ]
    )
    column_count = len(dataset.preprocessor.columns)
    yield (
        f"Discriminant analysis with discrim {version('discrim')} classified {len(data):,} rows into the "
        f"{len(data.classes):,} classes of {dataset.label!r} ({classes}), from {column_count:,} "
        f"predictor{'s' * (column_count > 1)}."
    )
    if excluded_count := dataset.rows_read - len(data):
        verb = "was" if excluded_count == 1 else "were"
        yield f"Of the {dataset.rows_read:,} rows read, {excluded_count:,} {verb} excluded for missing data."
    if data.weights is not None:
        weight_type = "sampling" if data.compute_weight_statistics().fractional_row_count else "frequency"
        column = "" if dataset.weight_column is None else f" ({dataset.weight_column!r})"
        total = f", which sum to {data.weights.sum():,.0f}" * (weight_type == "frequency")
        yield f"Rows had {weight_type} weights{column}{total}."


def _describe_preprocessing(analysis: Analysis) -> Iterator[str]:
    dataset = analysis.dataset
    if dataset.incomplete_data is not None:
        is_missing = np.isnan(dataset.incomplete_data.rows.read_dense())
        yield (
            f"Rows with missing values (n = {is_missing.any(axis=1).sum():,}) were kept, and those values were "
            "modelled by the EM algorithm within each training fold."
        )
    yield from _describe_transforms(analysis)
    if names := [repr(column.name) for column in dataset.preprocessor.columns if column.categories is not None]:
        yield f"Categorical predictors ({format_list(names)}) were coded as indicators."
    if analysis.candidates.fitted["linear"].model.encoding_.selected is not None:
        selected = analysis.candidates.fitted["linear"].model.encoding_.output_names
        yield (
            f"Stepwise selection by Wilks' lambda (F to enter {DEFAULT_F_ENTER}, F to remove {DEFAULT_F_REMOVE}) kept "
            f"{len(selected):,} of {dataset.data.rows.shape[1]:,} columns ({format_labels(selected)}), and was "
            "repeated within each training fold."
        )


def _describe_transforms(analysis: Analysis) -> Iterator[str]:
    preprocessor = analysis.candidates.fitted[analysis.model_name].model.encoding_  # Before any sparse selection.
    learned_columns = {*step.columns for step in preprocessor.transforms if isinstance(step, LearnedTransform)}
    descriptions = {
        False: "Columns were transformed as specified ({}).",
        True: "Skewed columns were transformed ({}), because that improved the cross-validated predictions. These "
        "transforms were learned within each training fold.",
    }
    for is_learned, description in descriptions.items():
        columns_by_transform: dict[str, list[str]] = {}
        for column, name in preprocessor.transform_names.items():
            if (column in learned_columns) == is_learned:
                columns_by_transform.setdefault(name, []).append(column)
        if items := [f"{name}: {format_labels(columns)}" for name, columns in columns_by_transform.items()]:
            yield description.format("; ".join(items))


def _describe_decision(analysis: Analysis) -> Iterator[str]:
    decision, labels = analysis.decision, list(map(format_label, analysis.sample.classes))
    priors = format_list(
        [f"{prior:.3g} for class {label}" for label, prior in zip(labels, decision.priors, strict=True)]
    )
    descriptions = {"class proportions": "the class proportions", "set equal": "equal"}
    descriptions["from the prevalence"] = f"set from the stated prevalence ({priors})"
    weighting = ", and overall error rates weight each class by its prior" * is_prior_weighted(analysis)
    yield f"Prior probabilities were {descriptions.get(decision.priors_source, f'specified ({priors})')}{weighting}."
    if not is_judged_by_cost(analysis):
        yield "All errors had the same cost."
        return
    pairs = np.argwhere(~np.eye(len(labels), dtype=bool))
    costs = decision.costs[tuple(pairs.T)]
    if len(pairs) > MAX_LISTED_COSTS:
        description = f"from {costs.min():g} to {costs.max():g}; see the table of costs"
    else:
        description = ", ".join(
            f"{decision.costs[i, j]:g} for class {labels[i]} assigned to {labels[j]}" for i, j in pairs
        )
    yield f"Rows were assigned to the class of least expected misclassification cost ({description})."


def _describe_validation(analysis: Analysis) -> Iterator[str]:
    candidates = analysis.candidates
    yield (
        f"The {_join_words(list(candidates.fitted))} rule{'s were' if len(candidates.fitted) > 1 else ' was'} assessed "
        f"by cross-validation on the same {candidates.n_folds} folds, which {analysis.validation.description}."
    )
    if any(candidate.model.tuning_ is not None for candidate in candidates.fitted.values()):
        yield "Where a rule was tuned, each fold used the settings that performed best on the rows of the other folds."
    if (shrinkage := candidates.fitted["linear"].model.shrinkage) is not None:
        names = [
            key for key, value in candidates.fitted.items() if getattr(value.model, "shrinkage", None) == shrinkage
        ]
        method = {"cv": "tuned by cross-validation", "auto": "estimated from the class moments"}.get(shrinkage)
        yield (
            f"The shrinkage was {method or f'fixed at {shrinkage:g}'} for the {_join_words(names)} "
            f"rule{'s' * (len(names) > 1)}."
        )
    yield from candidates.notes


def _describe_optional_rules(analysis: Analysis) -> Iterator[str]:
    for name, candidate in analysis.candidates.fitted.items():
        settings = get_model_settings(candidate.model)
        covariance = COVARIANCE_DESCRIPTIONS.get(settings.get("covariance", ""))
        match name:
            case "robust":
                yield (
                    "The robust rule used a reweighted minimum covariance determinant estimate, with a support of "
                    f"{settings['support_fraction']:.0%} of the rows and {covariance}."
                )
            case "sparse":
                yield (
                    "The sparse rule selected columns by a group lasso on the class scores, within each training fold "
                    f"(on all rows: penalty {format_setting(settings['penalty'])}, {len(settings['selected']):,} kept)."
                )
            case "mixture":
                count, rank = settings["n_subclasses"].sum(), settings["rank"]
                yield (
                    f"The mixture rule was fitted by the EM algorithm, with {count:,} Gaussian subclasses in all and "
                    f"{covariance}{f', restricted to rank {rank}' * bool(rank)}, as chosen by cross-validation."
                )


def _describe_selection(analysis: Analysis) -> Iterator[str]:
    if analysis.requested_model is not None:
        yield f"The {analysis.requested_model} rule was specified, and not selected by its performance."
        return
    criterion = "expected cost" if is_judged_by_cost(analysis) else "error"
    yield (
        f"The simplest rule whose {criterion} was not clearly above another's was selected, provided that it "
        "beat chance, and its error rate was corrected for that selection."
    )
    priors = analysis.decision.priors[analysis.decision.priors > 0]
    uses_defaults = not (is_judged_by_cost(analysis) or is_prior_weighted(analysis))
    if uses_defaults and priors.min() < RARE_CLASS_RATIO / len(priors):
        yield "Because a class is rare, the error under equal priors also counted in that selection."


def _describe_calibration(analysis: Analysis) -> Iterator[str]:
    inverse_temperature, _ = get_calibration(get_fitted_model(analysis.model).fit.rule, len(analysis.sample.classes))
    if inverse_temperature == 1:
        yield "The final rule's posterior probabilities were not recalibrated."
        return
    yield (
        "The final rule's posterior probabilities were calibrated on held-out scores "
        f"(temperature {1 / inverse_temperature:.3g}). In cross-validation, one such factor was fitted to the "
        "held-out scores of all the folds together."
    )


def _describe_classical_tests(analysis: Analysis) -> Iterator[str]:
    if (incomplete_data := analysis.dataset.incomplete_data) is not None:
        count = np.count_nonzero(~np.isnan(incomplete_data.rows.read_dense()).any(axis=1))
        yield f"The classical tests use only the complete rows (n = {count:,})."
    yield from describe_classical_differences(analysis)
