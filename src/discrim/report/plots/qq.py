"""The chi-square Q-Q plot, on which Gaussian classes give a straight line."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import chdtri

from discrim.analysis.classical_tables import compute_classical_statistics
from discrim.core.covariance.estimability import require_estimable
from discrim.core.moments.class_moments import ClassMoments
from discrim.report.plots import style
from discrim.report.plots.inputs import validate_plot_data
from discrim.stats.outliers import compute_case_tests

MAX_QUANTILES = 200  # This many evenly spaced, plus this many from the upper tail.
LOG_SCALE_RATIO = 20  # Beyond this ratio of observed to expected maximum, a linear scale hides the other points.


def plot_qq(X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """Plot each row's squared distance from its class against the quantiles expected for Gaussian classes.

    Without `y`, `X` is the casewise table of an analysis. Rows are numbered from 1.
    """
    is_casewise = y is None and "distance_sq" in getattr(X, "columns", ())
    cases = (X if is_casewise else _compute_casewise_table(X, y))[["distance_sq", "df", "outlier"]].dropna()
    ax = style.prepare_axes(ax, "Chi-square Q-Q plot")
    if cases.empty:
        return style.show_placeholder(ax, "The test needs numeric columns, and more rows than columns.")
    n, df = len(cases), cases["df"].iloc[0]
    ranks = np.union1d(np.linspace(0, n - 1, MAX_QUANTILES).astype(int), np.arange(min(n, MAX_QUANTILES)))
    cases = cases.iloc[np.argsort(-cases["distance_sq"].to_numpy(), kind="stable")[ranks]]
    expected, observed = chdtri(df, (ranks + 0.5) / n), np.minimum(cases["distance_sq"].to_numpy(), 1e100)
    is_outlier, diagonal = cases["outlier"].to_numpy(bool), np.linspace(0, expected[0], 50)
    entries = [(style.draw_reference_line(ax, diagonal, diagonal), "Gaussian classes")]
    inliers = ax.plot(expected[~is_outlier], observed[~is_outlier], alpha=0.8, **style.get_marker_style(0, 4))[0]
    entries.append((inliers, "rows"))
    if is_outlier.any():
        outliers = ax.plot(expected[is_outlier], observed[is_outlier], **style.get_marker_style(1, 5))[0]
        entries.append((outliers, "outliers"))
        label = f"row {cases.index[0]}"
        ax.text(0.97 * expected[0], observed[0], label, ha="right", va="center", color=style.TEXT_COLOR)
    ax.set_xlim(style.compute_limits(diagonal))
    if observed[0] > LOG_SCALE_RATIO * expected[0]:
        ax.set_yscale("log", nonpositive="mask")
        ax.set_ylim(max(expected[0] / 100, observed.min()), observed[0] ** 1.1)
        ax.yaxis.set_major_formatter("{x:g}")
    else:
        ax.set_ylim(style.compute_limits(np.r_[diagonal, observed]))
    ax.set(xlabel=f"expected: chi-square on {df:g} df", ylabel="squared distance from own class")
    return style.add_legend(ax, entries)


def _compute_casewise_table(X: Any, y: Any) -> pd.DataFrame:
    data = validate_plot_data(X, y)
    moments = ClassMoments.from_labeled_data(data, by_class=True)
    require_estimable(moments)
    categorical = data.rows.categorical_columns
    statistics = compute_classical_statistics(moments, np.empty(0, np.intp) if categorical is None else categorical)
    tests = compute_case_tests(data, moments, statistics.covariances, statistics.rule.whitener)
    return pd.DataFrame(asdict(tests), np.arange(len(data)) + 1)
