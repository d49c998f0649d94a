"""Canonical coefficients against wavelength, for columns that sample a spectrum."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_column_norms
from discrim.core.runtime.errors import InputError
from discrim.models.canonical_mixin import CanonicalMixin
from discrim.models.kernel import KernelDiscriminant
from discrim.report.labels import escape_label
from discrim.report.plots import style
from discrim.report.plots.inputs import subsample_for_estimation, validate_plot_data
from discrim.report.plots.plane import center_within_classes, normalize_columns

NAME_PATTERN = re.compile(r"(\D*)(\d+(?:[.,_]\d+)?)(.*)")  # As in "nm1100", "1100.5" or "X1100_5 cm-1".
UNIT_PATTERN = re.compile(r"(?<![a-z])(nm|[uµμ]m|cm-1|1/cm|ppm|k?hz|m/?z|k?ev)(?![a-z])", re.IGNORECASE)
MIN_WAVELENGTHS, MIN_NEIGHBOR_CORRELATION = 20, 0.8
MAX_AXES = 3


def plot_spectrum(model: Any, X: Any, y: Any = None, ax: Axes | None = None, *, wavelengths: Any = None) -> Axes:
    """Plot the standardized coefficients of a linear model's first three canonical axes against wavelength.

    `wavelengths` has one number for each column. By default, they are read from names such as "nm1100".
    """
    data = validate_plot_data(X, y, model)
    if not has_column_coefficients(model):
        raise InputError(f"model is a {type(model).__name__}, which has no coefficient for each column.")
    if wavelengths is None:
        columns, positions, unit = parse_wavelengths(data.rows.names)
        if len(columns) < 2:
            raise InputError("The column names of X hold no wavelengths, so wavelengths must be given.")
    else:
        positions, unit = np.asarray(wavelengths), ""
        if positions.shape != data.rows.shape[1:] or positions.dtype.kind not in "iuf":
            raise InputError(f"wavelengths must be {data.rows.shape[1]} numbers, one for each column of X.")
        columns = positions.argsort()
        positions = positions[columns]
    ax = style.prepare_axes(ax, "Coefficients against wavelength")
    data = subsample_for_estimation(data)
    weights = data.get_row_weights() / data.get_row_weights().max()
    deviations = compute_column_norms(center_within_classes(data.rows.read_dense(), data))
    deviations /= np.sqrt(weights.mean() * max(len(data) - len(np.unique(data.codes)), 1))
    coefficients = (model.scalings_[:, :MAX_AXES] * deviations[:, None])[columns]
    style.draw_reference_line(ax, positions[[0, -1]], [0, 0])
    entries = [
        (ax.plot(positions, values, color=style.get_color(index), lw=1.2, zorder=3 - index / 10)[0], f"LD{index + 1}")
        for index, values in enumerate(coefficients.T)
    ]
    ax.set(xlabel="wavelength" + f" ({escape_label(unit)})" * bool(unit), ylabel="standardized coefficient")
    ax.set(xlim=positions[[0, -1]], ylim=style.compute_limits(np.r_[0, coefficients.ravel()]))
    return style.add_legend(ax, entries)


def has_column_coefficients(model: Any) -> bool:
    return isinstance(model, CanonicalMixin) and not isinstance(model, KernelDiscriminant)


def is_spectrum(data: LabeledData) -> bool:
    """Return whether many columns are named by a number and, in that order, correlate with their neighbors."""
    columns, _, unit = parse_wavelengths(data.rows.names)
    if len(columns) < MIN_WAVELENGTHS or unit:  # Differentiated spectra correlate weakly, but a unit settles it.
        return len(columns) >= MIN_WAVELENGTHS
    data = subsample_for_estimation(data)
    values = normalize_columns(center_within_classes(data.rows.read_dense()[:, columns], data))
    return bool(np.median((values[:, 1:] * values[:, :-1]).sum(axis=0)) >= MIN_NEIGHBOR_CORRELATION)


def parse_wavelengths(names: Any) -> tuple[IndexArray, FloatArray, str]:
    """Return the indices, increasing numbers and unit of the largest set of names that differ only in a number."""
    groups: dict[tuple[str, str], dict[float, int]] = {}
    for index, name in enumerate([] if names is None else names):
        if match := NAME_PATTERN.fullmatch(str(name)):
            groups.setdefault((match[1], match[3]), {})[float(re.sub("[,_]", ".", match[2]))] = index
    affixes, indices = max(groups.items(), key=lambda item: len(item[1]), default=((), {}))
    positions, unit = sorted(indices), UNIT_PATTERN.search(" ".join(affixes))
    return np.array([indices[value] for value in positions], np.intp), np.array(positions), unit[0] if unit else ""
