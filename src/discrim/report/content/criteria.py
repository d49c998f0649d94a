"""Properties of an analysis that determine how its rates and figures are labeled."""

from discrim.analysis.result import Analysis

PRIOR_WEIGHTED_LABEL = " (prior-weighted)"


def is_judged_by_cost(analysis: Analysis) -> bool:
    return analysis.decision.costs_source == "given"


def is_prior_weighted(analysis: Analysis) -> bool:
    """Return whether overall rates weight the classes by priors other than their proportions among the rows."""
    return analysis.decision.priors_source != "class proportions"


def has_modified_sample(analysis: Analysis) -> bool:
    """Return whether `analysis.sample`, which the figures show, has transformed columns or imputed values."""
    return bool(analysis.model.encoding_.transforms) or analysis.dataset.incomplete_data is not None
