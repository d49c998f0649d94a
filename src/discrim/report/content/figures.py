"""Selection of the report's figures, and their captions."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from discrim.analysis.result import Analysis
from discrim.analysis.screening import Screening
from discrim.core.runtime.errors import InputError
from discrim.report import plots
from discrim.report.content.blocks import Figure, FigureSize
from discrim.report.content.criteria import has_modified_sample, is_judged_by_cost, is_prior_weighted
from discrim.report.plots.inputs import format_column_names
from discrim.report.plots.scores import DEFAULT_LOADING_COUNT, MAX_ELLIPSE_CLASSES, has_data_piling, has_separator
from discrim.report.plots.spectrum import has_column_coefficients, is_spectrum
from discrim.stats.fisher import FisherAnalysis, fisher

MAX_SMALL_FIGURE_CLASSES = 12


def build_comparison_figures(analysis: Analysis) -> list[Figure]:
    results = {name: candidate.held_out for name, candidate in analysis.candidates.fitted.items()}
    class_count = len(analysis.sample.classes)
    size = FigureSize.SHORT if max(class_count, len(results)) <= 4 else FigureSize.HALF
    comparison = partial(plots.plot_errors, results, recommended=analysis.verdict.recommended)
    if is_judged_by_cost(analysis):
        comparison = partial(comparison, metric="cost")
        caption = "The rules were judged by cost: more errors can cost less, if they are cheap."
    else:
        caption = "Chance is the error of always naming the likeliest class."
    if is_prior_weighted(analysis):
        caption += " Each class is weighted by its prior."
    confusion_caption = (
        f"The {analysis.model_name} rule, on rows that it had not seen. Mistakes lie off the "
        "diagonal, and darker cells hold more of their true class."
    )
    confusion = partial(plots.plot_confusion, results[analysis.model_name])
    confusion_size = size if class_count <= MAX_SMALL_FIGURE_CLASSES else FigureSize.FULL
    return [Figure(comparison, caption, size), Figure(confusion, confusion_caption, confusion_size)]


def build_screening_figures(screening: Screening) -> list[Figure]:
    captions = {
        plots.plot_roc: "Each point is a threshold. The nearer the top left corner, the better.",
        plots.plot_cost: "Where the curve is flat, the exact threshold matters little.",
        plots.plot_calibration: "Near the line, a probability means what it says. "
        "Small dots hold few rows, and stray by luck.",
    }
    return [Figure(partial(plot, screening), caption, FigureSize.THIRD) for plot, caption in captions.items()]


def build_region_figures(analysis: Analysis) -> list[Figure]:
    """Return the regions of the recommended rule and, if it was tuned, its tuning curve."""
    name, data = analysis.model_name, analysis.sample
    caption = f"Each shade is where the {name} rule chooses that class, given the priors and costs."
    if (column_count := len(analysis.model.encoding_.output_names)) > 2:
        caption += (
            f" A page cannot show {column_count:,} columns, so the rule is refitted here to two directions. "
            "These were found on the same rows, which makes it look better than it is: trust the errors above."
        )
    figures = [Figure(partial(plots.plot_regions, analysis.model, data), caption, _choose_scatter_size(analysis))]
    if (curve := analysis.model.tuning_) is not None:
        caption = f"How the {name} rule chose its settings. Lower is better."
        if "pooling" in curve.settings:
            caption += " A pooling of 0 is the quadratic rule, and 1 is the linear rule."
        figures.append(Figure(partial(plots.plot_tuning, curve), caption))
    return figures


def build_diagnostic_figures(analysis: Analysis) -> list[Figure]:
    linear_model, data = analysis.candidates.fitted["linear"].model, analysis.sample
    # Neighboring wavelengths repeat each other, so one spectrum replaces the plots of the few largest columns.
    has_spectrum = len(linear_model.eigenvalues_) > 0 and is_spectrum(data)
    figures = list(_iterate_score_figures(analysis, with_loadings=not has_spectrum))
    if has_spectrum:
        name = analysis.model_name if has_column_coefficients(analysis.model) else "linear"
        caption = f"The {name} rule's coefficients. Neighbouring wavelengths are alike, so read bands, and not points."
        caption += " They apply to the transformed columns." * bool(linear_model.encoding_.transforms)
        plot = partial(plots.plot_spectrum, analysis.candidates.fitted[name].model, data)
        figures.insert(0, Figure(plot, caption, FigureSize.WIDE))
    if (projections := _resolve_fisher_analysis(analysis)) is not None:
        caption = (
            f"Allowing for the covariance turns the direction by {projections.rotation_degrees:.0f} degrees. "
            "The counts are of training rows, cut at the midpoint."
        )
        figures.append(Figure(partial(plots.plot_projections, projections, data, model=linear_model), caption))
    # A separator has no within-class variance, so its standardized coefficient would be a misleading 0.
    if analysis.stability is not None and not has_separator(linear_model) and not has_spectrum:
        resample_count = len(analysis.stability.overall_degrees)
        caption = f"The linear rule's coefficients, with 95% intervals from {resample_count} resamples of the rows."
        names = format_column_names(data.rows.names, data.rows.shape[1], linear_model)
        figures.append(Figure(partial(plots.plot_stability, analysis.stability, names), caption))
    if "casewise" in analysis.tables:
        caption = "Gaussian classes follow the line. Points above its far end are heavy tails."
        caption += " It uses the rows and columns of the classical tables." * has_modified_sample(analysis)
        figures.append(Figure(partial(plots.plot_qq, analysis.tables["casewise"]), caption))
    return figures


def _resolve_fisher_analysis(analysis: Analysis) -> FisherAnalysis | None:
    """Return Fisher's direction for `analysis.sample`. `analysis.fisher` belongs to the classical tables' rows."""
    if analysis.fisher is None or not has_modified_sample(analysis):
        return analysis.fisher
    data = analysis.sample
    with suppress(InputError):  # The means coincide.
        return fisher(data.rows, data.classes[data.codes], data.weights)
    return None


def _iterate_score_figures(analysis: Analysis, with_loadings: bool) -> Iterator[Figure]:
    """Yield the scores on the first two axes and, if there are more axes, on the next."""
    model, data = analysis.candidates.fitted["linear"].model, analysis.sample
    caption = "The linear rule's view of the rows it was fitted on. Large outlined markers are the class centroids."
    if has_data_piling(model, data):
        caption += " Each class piles up, so new rows may scatter far more."
        caption += " Lines from the origin are columns' correlations with the axes, over all rows." * with_loadings
    elif data.rows.shape[1] > 1:
        caption += " An ellipse holds 95% of a Gaussian class." * (len(data.classes) <= MAX_ELLIPSE_CLASSES)
        caption += " Lines from the origin are columns' correlations with the axes, within classes." * with_loadings
    size = _choose_scatter_size(analysis)
    plot = partial(plots.plot_scores, model, data, n_loadings=DEFAULT_LOADING_COUNT * with_loadings)
    yield Figure(plot, caption, size)
    if (axis_count := len(model.eigenvalues_)) > 2:
        axes = (1, 3) if axis_count == 3 else (3, 4)
        caption = f"The same rows on LD{axes[0]} and LD{axes[1]}, which can part classes that overlap on the first two."
        yield Figure(partial(plot, axes=axes), caption, size)


def _choose_scatter_size(analysis: Analysis) -> FigureSize:
    return FigureSize.HALF if len(analysis.sample.classes) <= MAX_SMALL_FIGURE_CLASSES else FigureSize.FULL
