"""The generated Results paragraph, which states what an analysis found."""

from collections.abc import Iterator

from discrim.analysis.model_tables import get_model_settings
from discrim.analysis.result import Analysis
from discrim.analysis.result_tables import compute_cost_interval
from discrim.core.runtime.findings import format_label, format_labels, format_list
from discrim.core.runtime.number_formatting import format_percent, format_percent_range
from discrim.report.content.blocks import Paragraph
from discrim.report.content.cells import format_apa_p_value
from discrim.report.content.criteria import is_judged_by_cost, is_prior_weighted
from discrim.report.labels import format_setting

NUMERIC_SETTINGS = ("shrinkage", "pooling", "gamma", "penalty", "rank")


def describe_results(analysis: Analysis) -> Paragraph:
    return Paragraph(" ".join([*_describe_tests(analysis), *_describe_performance(analysis)]), "Results.")


def _describe_tests(analysis: Analysis) -> Iterator[str]:
    tables, tests = analysis.tables, []
    if "wilks" in tables:
        test = tables["wilks"].iloc[0]
        tests.append(
            f"The test of equal class means gave Wilks' lambda = {test['wilks']:.3g}, "
            f"F({test['rao_df1']:.0f}, {round(test['rao_df2'], 1):.10g}) = {test['rao_f']:,.2f}, "
            f"{format_apa_p_value(test['rao_p'])}."
        )
    if "box_m" in tables:
        test = tables["box_m"].iloc[0]
        tests.append(
            f"The test of equal covariances gave Box's M = {test['m']:,.2f}, chi-square({test['df']:.0f}) = "
            f"{test['chi2']:,.2f}, {format_apa_p_value(test['p'])}."
        )
    yield from tests
    if analysis.validity and (tests or analysis.statistics["leave_one_out"] is not None):
        yield analysis.validity
    if (held_out := analysis.statistics["leave_one_out"]) is not None:
        chance = tables["classification_summary"]["proportional_chance"].iloc[0]
        yield (
            f"The classical linear rule classified {held_out['percent_correct']:.1f}% of its rows correctly under "
            f"leave-one-out (kappa {held_out['kappa']:.2f}; proportional chance criterion {chance:.1f}%)"
            f"{', which is optimistic for the same reason' * bool(analysis.validity)}."
        )
    if "eigenvalues" in tables and len(axes := tables["eigenvalues"]) > 1:
        yield (
            f"The first of {len(axes)} canonical functions carried {format_percent(axes['share'].iloc[0])} of the "
            f"separation (canonical correlation {axes['canonical_correlation'].iloc[0]:.3f})."
        )
    if (difference := analysis.permutation_test) is not None:
        yield (
            f"A permutation test of any difference between the classes gave {format_apa_p_value(difference.p_value)} "
            f"({difference.n_permutations} permutations)."
        )


def _describe_performance(analysis: Analysis) -> Iterator[str]:
    verdict, held_out = analysis.verdict, analysis.candidates.fitted[analysis.model_name].held_out
    settings = get_model_settings(analysis.model)
    tuned = ", ".join(
        f"{key} {format_setting(settings[key])}"
        for key in NUMERIC_SETTINGS
        if settings.get(key) or (key in settings and key == "pooling" and analysis.model_name == "regularized")
    )
    rule = f"{analysis.model_name} rule" + f" ({tuned})" * bool(tuned)
    if verdict.recommended == "none":
        yield f"No rule clearly beat chance. The figures are those of the {rule}."
    else:
        yield f"The {rule} was {'selected' if analysis.requested_model is None else 'used'}."
    yield from _describe_learned_structure(analysis)
    if is_judged_by_cost(analysis):
        low, high = compute_cost_interval(held_out)
        yield (
            f"Its cross-validated cost was {held_out.expected_cost:.3g} a case (95% CI {low:.3g} to {high:.3g}), "
            f"against {held_out.constant_cost:.3g} for the best fixed decision."
        )
    rate_name = "prior-weighted error rate" if is_prior_weighted(analysis) else "error rate"
    yield (
        f"Its cross-validated {rate_name} was {format_percent(verdict.cv_error)} (95% CI "
        f"{format_percent_range(verdict.cv_interval)}), against {format_percent(analysis.chance_error)} for always "
        "predicting the most probable class."
    )
    if (test := analysis.test) is not None:
        yield (
            f"On {len(test.codes):,} separate test rows, the {rate_name} was {format_percent(test.error_rate)} "
            f"(95% CI {format_percent_range(test.interval)})."
        )
    for name in verdict.beaten_by:
        other = analysis.candidates.fitted[name].held_out
        loss = f"{rate_name} {format_percent(other.error_rate)}"
        loss = f"cost {other.expected_cost:.3g} a case" if is_judged_by_cost(analysis) else loss
        yield f"The {name} rule performed significantly better ({loss})."


def _describe_learned_structure(analysis: Analysis) -> Iterator[str]:
    model = analysis.model
    match analysis.model_name:
        case "robust":
            yield f"It identified {model.outlier_mask_.sum():,} of the {len(model.outlier_mask_):,} rows as outliers."
        case "sparse":
            names = analysis.tables["selected_columns"].index
            yield f"It kept {len(names):,} of the {analysis.sample.rows.shape[1]:,} columns ({format_labels(names)})."
        case "mixture":
            counts = zip(model.n_subclasses_, map(format_label, model.classes_), strict=True)
            yield f"Its numbers of subclasses were {format_list([f'{n} in class {label}' for n, label in counts])}."
