"""The decision regions of a model."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from sklearn.base import clone

from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.decision import TIE_TOLERANCE
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.models.access import get_moment_hyperparameters, set_fitted_model
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.linear import LinearDiscriminant
from discrim.report.labels import escape_label
from discrim.report.plots import style
from discrim.report.plots.annotations import draw_annotations
from discrim.report.plots.inputs import (
    draw_row_indices,
    format_column_names,
    subsample_for_estimation,
    validate_plot_data,
)
from discrim.report.plots.plane import Plane, project_to_canonical_plane

GRID_SIZE = 90
MAX_ITERATIVE_FIT_ROWS = 1500
SHAPE_PARAMETERS = {"pooling", "shrinkage", "n_subclasses", "covariance"}  # Unlike gamma, they are scale-free.
MAX_LOG_ODDS = 1e100  # Replaces infinity.


def plot_regions(model: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """Shade the region in which a fitted model predicts each class, given its priors and costs.

    With one or two columns this is the model itself. With more, it is a model with the
    same parameters, fitted to the rows' two coordinates in the canonical plane.
    """
    data = validate_plot_data(X, y, model)
    subsample, needs_refit = subsample_for_estimation(data), data.rows.shape[1] > 2
    title = f"{type(model).__name__.removesuffix('Discriminant')} rule"
    ax = style.prepare_axes(ax, f"{title}, refitted in the canonical plane" if needs_refit else title)
    if needs_refit:
        plane = project_to_canonical_plane(_resolve_linear_model(model, data), subsample)
        if plane.n_dimensions == 0:
            return style.show_placeholder(ax, "No column varies.")
        model, origins, units = _refit_in_plane(model, plane), np.zeros(2), np.ones(2)
    else:
        plane, origins, units = _rescale_columns(subsample, model)
    style.add_legend(ax, plane.draw_points(ax, len(data)))
    if plane.has_class_annotations:
        draw_annotations(ax, plane.draw_centroids(ax))
    n_dimensions = plane.n_dimensions
    xs = np.linspace(*ax.get_xlim(), GRID_SIZE if n_dimensions == 2 else GRID_SIZE**2 // 8)
    ys = np.linspace(min(ax.get_ylim()), max(ax.get_ylim()), GRID_SIZE if n_dimensions == 2 else 2)
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    rows = grid[:, :n_dimensions] * units[:n_dimensions] + origins[:n_dimensions]
    codes = model.classes_ if needs_refit else np.arange(len(data.classes))
    for code, margins in zip(codes.tolist(), _compute_decision_margins(model, rows), strict=True):
        if margins.max() > 0:
            levels, color = [0, 2 * margins.max()], to_rgba(style.get_color(code), 0.14)
            region = ax.contourf(xs, ys, margins.reshape(len(ys), -1), levels, colors=[color], zorder=0)
            region.set(edgecolor=style.GRAY, linewidth=0.7, antialiased=True)
    return ax


def _rescale_columns(data: LabeledData, model: Any) -> tuple[Plane, FloatArray, FloatArray]:
    """Return the plane of the columns and their origins and units, which are 0 and 1 if ticks are readable as is."""
    values = data.rows.read_dense()
    labels = list(map(escape_label, format_column_names(data.rows.names, values.shape[1], model)))
    minima, ranges = values.min(axis=0), np.ptp(values, axis=0)
    origins = np.where(np.abs(minima) / 1e3 > ranges, minima, 0)
    exponents = np.floor(np.log10(np.where(ranges > 0, ranges, 1)))
    units = np.where(np.abs(exponents - 1) > 3, 10.0**exponents, 1)
    for index, (origin, unit) in enumerate(zip(origins.tolist(), units.tolist(), strict=True)):
        labels[index] += f" less {origin!r}" * (origin != 0) + f", in units of {unit:g}" * (unit != 1)
    return Plane(data, (values - origins) / units, labels), origins, units


def _resolve_linear_model(model: Any, data: LabeledData) -> Any:
    if isinstance(model, LinearDiscriminant) and model.n_components is None:
        return model
    if len(outlier_mask := getattr(model, "outlier_mask_", ())) == len(data):  # Outliers would distort the plane.
        data = data.select_rows(np.flatnonzero(~np.asarray(outlier_mask)))
    moments = ClassMoments.from_labeled_data(data, by_class=False)
    return set_fitted_model(LinearDiscriminant(), GaussianFit.from_moments(GaussianHyperparameters(), moments))


def _refit_in_plane(model: Any, plane: Plane) -> Any:
    codes = np.unique(plane.data.codes)
    estimator = clone(model).set_params(priors=model.priors_[codes], costs=model.costs_[np.ix_(codes, codes)])
    if "n_components" in estimator.get_params():
        estimator.set_params(n_components=min(model.n_components or 0, plane.n_dimensions) or None)
    tuned = {} if model.tuning_ is None else model.tuning_.best
    estimator.set_params(**{key: tuned[key] for key in SHAPE_PARAMETERS & tuned.keys() & estimator.get_params().keys()})
    data = replace(plane.data, rows=as_feature_matrix(plane.points))
    if get_moment_hyperparameters(estimator) is None:  # The fit iterates over the rows.
        data = data.select_rows(draw_row_indices(data, MAX_ITERATIVE_FIT_ROWS))
    with suppress_assumption_warnings():
        return estimator.fit(data.rows, data.codes, data.weights)


def _compute_decision_margins(model: Any, rows: FloatArray) -> FloatArray:
    """Return (k, m) margins of each decision over the best alternative. They are smooth, so a coarse grid suffices."""
    regrets = model.costs_ - model.costs_.min(axis=1, keepdims=True)  # Nonnegative, unlike `Decision.regrets`.
    log_proba = np.maximum(model.predict_log_proba(as_feature_matrix(rows)).T, -MAX_LOG_ODDS)
    utilities = np.full(log_proba.shape, MAX_LOG_ODDS)
    for code, costs in enumerate(regrets.T):  # In log space, because probabilities of distant classes underflow.
        if (has_cost := costs > 0).any():
            max_term = (terms := log_proba[has_cost]).max(axis=0)
            utilities[code] = -max_term - np.log(costs[has_cost] @ np.exp(np.maximum(terms - max_term, -50)))
    utilities -= TIE_TOLERANCE * np.arange(len(utilities))[:, None]  # Ties resolve to the first class.
    second_best, best = np.partition(utilities, -2, axis=0)[-2:]
    return np.asarray(utilities - np.where(utilities == best, second_best, best))
