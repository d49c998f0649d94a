"""The recommended rule, its expected error and how to reduce that error, as text for non-specialists."""

from dataclasses import dataclass

import numpy as np

from discrim.analysis.candidates import Candidate, Candidates
from discrim.analysis.class_difference import ClassDifferenceTest
from discrim.analysis.comparison.runner import Comparison
from discrim.analysis.model_selection import ModelSelection
from discrim.analysis.validation_scheme import ValidationScheme
from discrim.core.runtime.arrays import Interval
from discrim.core.runtime.findings import Finding, format_label, format_labels, format_list
from discrim.core.runtime.number_formatting import format_p_value, format_percent, format_percent_range
from discrim.validation.assessment import Assessment

# More rows are advised if cross-validated minus training error, or the width of the interval, exceeds these.
MAX_OVERFITTING, MAX_INTERVAL_WIDTH = 0.03, 0.2
MIN_GROUPS_PER_CLASS = 8
SIGNIFICANCE_LEVEL = 0.05
MAX_NAMED_COLUMNS = 3


@dataclass(frozen=True, slots=True)
class Verdict:
    """The conclusion. ``str()`` gives its text.

    Attributes
    ----------
    recommended : str
        "linear", "robust", "sparse", "regularized", "quadratic", "mixture", "kernel" or "none".
    cv_error : float
        The expected error rate, corrected for tuning and for selection bias.
    cv_interval : (float, float)
        Its 95% interval.
    cure : str
        What would lower it: "boundary", "rows" or "measurements".
    text : str
    beaten_by : tuple of str
        The rules that clearly beat one that the user chose, best first.
    """

    recommended: str
    cv_error: float
    cv_interval: Interval
    cure: str
    text: str
    beaten_by: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text


def build_verdict(
    candidates: Candidates,
    selection: ModelSelection,
    comparison: Comparison,
    difference: ClassDifferenceTest | None,
    findings: list[Finding],
    test: Assessment | None,
) -> Verdict:
    name, candidate = list(candidates.fitted.items())[selection.chosen]
    is_requested = comparison.comparator.requested_model is not None
    names, weighting = list(candidates.fitted), _describe_weighting(candidate)
    beaten_by = tuple(names[index] for index in selection.find_better_rules()) if is_requested else ()
    if selection.beats_chance.any():
        opening = f"You chose the {name} rule" if is_requested else f"Use the {name} rule"
        sentences = [f"{opening}{_describe_transformed_columns(candidate)}."]
        sentences += _describe_performance(candidate, selection)
        sentences += _describe_worst_class(candidate.held_out, selection)
        if is_requested and not selection.beats_chance[selection.chosen]:
            sentences.append(
                f"Unlike the {names[selection.beats_chance.argmax()]} rule, it does not clearly beat chance."
            )
        if comparison.code_free_error is not None:
            sentences.insert(0, "First declare the suspected codes for a missing value with --na, and analyze again.")
            remedy, advice = (
                "measurements",
                (
                    "That is with the codes read as numbers, which is the only reason that another rule does better. "
                    f"Without them it gets {format_percent(comparison.code_free_error)} wrong."
                ),
            )
        elif beaten_by:
            remedy, advice = _explain_advantage(beaten_by[0], candidates.fitted[beaten_by[0]])[0], ""
        elif is_requested:
            remedy, advice = _choose_remedy_for_best_shape(candidate, selection)
        else:
            remedy, advice = _choose_remedy(name, candidates, selection)
    else:
        remedy, advice = _choose_remedy_at_chance_level(candidate, selection, comparison.scheme, difference)
        sentences = _describe_chance_performance(name, is_requested, candidate, selection)
        name = name if is_requested else "none"
    if comparison.random_fold_error is not None:
        sentences.append(
            "That is for a new period, session or subject: neighboring rows are alike, and the "
            f"{format_percent(comparison.random_fold_error)} that random folds give holds only among the present rows."
        )
    if beaten_by:
        rules = format_list([f"the {key} rule {_describe_loss(candidates.fitted[key].held_out)}" for key in beaten_by])
        sentences.append(f"It is clearly beaten: {rules}.")
    sentences.append(advice)
    if test is not None:
        sentences.append(_describe_test_error(test, selection, weighting))
    if any(finding.code == "perfect_separator" for finding in findings):
        sentences.append(
            "A column gives the class away, so make sure that the label has not leaked into the "
            "data before you trust these figures."
        )
    return Verdict(name, selection.error, selection.interval, remedy, " ".join(filter(None, sentences)), beaten_by)


def _describe_transformed_columns(candidate: Candidate) -> str:
    selected = getattr(candidate.model, "selected_", None)
    columns = [name for name in candidate.model.encoding_.transform_names if selected is None or name in selected]
    if len(columns) > MAX_NAMED_COLUMNS:
        return f", with {len(columns):,} columns transformed"
    return f", with {format_labels(columns)} transformed" * bool(columns)


def _describe_weighting(candidate: Candidate) -> str:
    return ", weighted by the priors" * (candidate.model.priors is not None)


def _format_error_rate(candidate: Candidate, selection: ModelSelection) -> str:
    interval, weighting = format_percent_range(selection.interval), _describe_weighting(candidate)
    return f"{format_percent(selection.error)} of new cases wrong{weighting} (95% interval {interval})"


def _describe_performance(candidate: Candidate, selection: ModelSelection) -> list[str]:
    expectation, held_out = f"Expect it to get {_format_error_rate(candidate, selection)}", candidate.held_out
    if costs := _describe_costs(held_out):  # Minimizing cost can raise the error rate, so the cost comes first.
        return [*costs, f"{expectation}."]
    return [f"{expectation}, against {format_percent(held_out.chance_error)} for always naming the likeliest class."]


def _describe_chance_performance(
    name: str, is_requested: bool, candidate: Candidate, selection: ModelSelection
) -> list[str]:
    opening = f"You chose the {name} rule, but" if is_requested else "Use none of these rules:"
    return [
        f"{opening} nothing clearly beats chance. The {name} rule gets {_format_error_rate(candidate, selection)}, "
        f"and ignoring the measurements gets {format_percent(candidate.held_out.chance_error)} wrong.",
        *_describe_costs(candidate.held_out),
    ]


def _describe_test_error(test: Assessment, selection: ModelSelection, weighting: str) -> str:
    error = f"{format_percent(test.error_rate)} wrong{weighting} ({format_percent_range(test.interval)})"
    if test.interval[0] <= selection.interval[1]:
        return f"On the test rows it gets {error}."
    return (
        f"But on the test rows it gets {error}, so they differ from the training rows. Trust "
        "that figure for such cases, and if rows come in groups, such as patients, name them."
    )


def _describe_costs(held_out: Assessment) -> list[str]:
    if held_out.decision.specified_costs is None:
        return []
    return [
        f"The rules were judged by your costs: this one costs {held_out.expected_cost:.3g} a case, "
        f"against {held_out.constant_cost:.3g} for the best fixed answer."
    ]


def _describe_worst_class(held_out: Assessment, selection: ModelSelection) -> list[str]:
    """Report the class with the highest error rate if the overall rate understates it."""
    errors = np.nan_to_num(held_out.class_errors) * (held_out.priors > 0)
    if errors.max() <= max(0.3, 2 * held_out.error_rate) and not selection.only_when_balanced:
        return []
    label = format_label(held_out.classes[errors.argmax()])
    sentences = [f"But it misses {format_percent(errors.max())} of class {label}, which the overall figure hides."]
    if (balanced := selection.balanced) is not None:
        error, chance_error = format_percent(balanced.losses[selection.chosen]), format_percent(balanced.constant_loss)
        sentences.append(
            f"If that class matters, give priors or costs: with equal priors the error averages {error} "
            f"over the classes, against {chance_error} by chance."
        )
    return sentences


def _choose_remedy(name: str, candidates: Candidates, selection: ModelSelection) -> tuple[str, str]:
    """Return the value of `Verdict.cure` and the sentence that explains it."""
    if name == "linear":
        return _choose_remedy_for_best_shape(candidates.fitted[name], selection)
    performance = _describe_loss(candidates.fitted["linear"].held_out)
    if selection.balanced is not None and not selection.is_beaten_overall:
        linear_error, error = map(format_percent, selection.balanced.losses[[0, selection.chosen]])
        performance = f"averages {linear_error} error with equal priors, against this one's {error}"
    remedy, cause = _explain_advantage(name, candidates.fitted[name])
    return remedy, f"The {'' if remedy == 'boundary' else 'plain '}linear rule {performance}: {cause}."


def _choose_remedy_for_best_shape(candidate: Candidate, selection: ModelSelection) -> tuple[str, str]:
    if not candidate.held_out.errors:
        return "rows", "It made no error on held-out rows, so more rows would only narrow the interval."
    overfitting = candidate.held_out.error_rate - candidate.training.error_rate
    if overfitting > MAX_OVERFITTING or np.ptp(selection.interval) > MAX_INTERVAL_WIDTH:
        return "rows", "No other boundary shape does clearly better; more rows would help most."
    return "measurements", "No other boundary shape does clearly better, so only better measurements would help."


def _explain_advantage(name: str, candidate: Candidate) -> tuple[str, str]:
    """Return the value of `Verdict.cure`, and why the linear rule loses to this candidate."""
    if name == "robust":
        return "measurements", "outliers distort it, so check those rows for errors"
    if name == "sparse":
        return "rows", "most columns add only noise, which this rule leaves out and more rows would cure"
    if getattr(candidate.model, "pooling_", 0) == 1:
        return "rows", "it has too few rows for so many columns, which shrinkage eases and more rows would cure"
    return "boundary", "the cure is another boundary shape, which this rule has"


def _describe_loss(held_out: Assessment) -> str:
    if held_out.decision.specified_costs is not None:
        return f"costs {held_out.expected_cost:.3g} a case"
    return f"gets {format_percent(held_out.error_rate)} wrong"


def _choose_remedy_at_chance_level(
    linear: Candidate, selection: ModelSelection, scheme: ValidationScheme, difference: ClassDifferenceTest | None
) -> tuple[str, str]:
    classes_differ = difference is not None and difference.p_value < SIGNIFICANCE_LEVEL
    evidence = "" if difference is None else f" (permutation test, {format_p_value(difference.p_value)})"
    is_imprecise, data = np.ptp(selection.interval) > MAX_INTERVAL_WIDTH, linear.training.data
    if scheme.scheme == "grouped" and scheme.units is not None:
        k = len(data.classes)
        group_counts = np.bincount(np.unique(scheme.units * k + data.codes) % k, minlength=k)
        is_nested = group_counts.sum() < 2 * len(np.unique(scheme.units))
        if (count := group_counts.min()) < MIN_GROUPS_PER_CLASS and (is_nested or is_imprecise):
            opening = f"The classes differ{evidence}, but there" if classes_differ else "There"
            return "rows", (
                f"{opening} are too few groups to tell how well a rule works: class "
                f"{format_label(data.classes[group_counts.argmin()])} has {count}. Get more groups."
            )
    if selection.is_informative and (linear.model.priors is not None or linear.model.costs is not None):
        return "measurements", (
            "The columns do say something about the class, but at these priors and costs too "
            "little to beat a fixed answer, so better measurements are the cure."
        )
    if classes_differ:
        opening = f"The classes differ{evidence}, but"
        if is_imprecise:
            return "rows", f"{opening} there are too few rows to tell how well single cases classify: get more rows."
        return "measurements", f"{opening} single cases classify poorly, so better measurements are the cure."
    opening = f"No difference between the classes was found{evidence}"
    if is_imprecise:
        unit_name = "groups" if scheme.scheme == "grouped" else "rows"
        return "rows", f"{opening}, but with so few {unit_name} a real one could hide: get more {unit_name}."
    return "measurements", f"{opening}, so better measurements are the cure."
