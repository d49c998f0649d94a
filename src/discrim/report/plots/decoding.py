"""Plots of `decode_epochs`: the score over time, and the temporal generalization matrix."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap

from discrim.core.runtime.arrays import Array, BoolArray, FloatArray
from discrim.core.runtime.errors import InputError
from discrim.report.plots import style
from discrim.validation.decoding.result import Decoding

SCORING_LABELS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "roc_auc": "AUC"}
SIGNIFICANCE_LEVEL = 0.05
CLUSTER_LABEL, POINT_LABEL = f"cluster, p ≤ {SIGNIFICANCE_LEVEL}", f"time point, p ≤ {SIGNIFICANCE_LEVEL}"
COLORMAP = LinearSegmentedColormap.from_list("decoding", [style.BLUE, "white", style.VERMILION])


def plot_decoding(result: Decoding, ax: Axes | None = None) -> Axes:
    """Plot the scores of `decode_epochs` over time, or the diagonal of a generalization matrix.

    After permutations, clusters are shaded and time points are marked where the family-wise p is at most 0.05.
    """
    _require_decoding(result)
    ax, edges = style.prepare_axes(ax, "Decoding over time"), _compute_cell_edges(result.times)
    scores, label = _get_diagonal(result.scores), SCORING_LABELS[result.scoring]
    entries: list[style.LegendEntry] = [
        (ax.plot(result.times, scores, color=style.BLUE, marker="o" if len(scores) == 1 else "")[0], label),
        (style.draw_reference_line(ax, edges[[0, -1]], [result.chance] * 2), "chance"),
    ]
    changes = np.flatnonzero(np.diff(_get_diagonal(_mask_significant_clusters(result)), prepend=False, append=False))
    spans = [ax.axvspan(*span, color=style.BLUE, alpha=0.12, lw=0) for span in edges[changes].reshape(-1, 2).tolist()]
    entries += [(span, CLUSTER_LABEL) for span in spans[:1]]
    if result.p_values is not None and (mask := _get_diagonal(result.p_values) <= SIGNIFICANCE_LEVEL).any():
        points = ax.plot(result.times[mask], scores[mask], "o", ms=3.5, color=style.VERMILION)[0]
        entries.append((points, POINT_LABEL))
    ax.set(xlim=edges[[0, -1]], xlabel=_format_time_label(result, "time"), ylabel=f"cross-validated {label}")
    return style.add_legend(ax, entries)


def plot_generalization(result: Decoding, ax: Axes | None = None) -> Axes:
    """Plot the scores of `decode_epochs` with `generalize=True`, by training time and test time.

    After permutations, clusters are outlined where the family-wise p is at most 0.05.
    """
    _require_decoding(result)
    if result.scores.ndim != 2:
        raise InputError("result has no generalization matrix: call decode_epochs with generalize=True.")
    mask, edges = _mask_significant_clusters(result), _compute_cell_edges(result.times)
    ax = style.prepare_axes(ax, "Temporal generalization" + f"\n(outline: {CLUSTER_LABEL})" * bool(mask.any()))
    norm = CenteredNorm(result.chance, float(np.abs(result.scores - result.chance).max()) or 0.5)
    mesh = ax.pcolormesh(edges, edges, result.scores, cmap=COLORMAP, norm=norm, rasterized=True)
    style.draw_reference_line(ax, edges[[0, -1]], edges[[0, -1]])
    ax.add_collection(LineCollection(list(_trace_outline(mask, edges)), colors=style.TEXT_COLOR, linewidths=1))
    ax.set(xlabel=_format_time_label(result, "test time"), ylabel=_format_time_label(result, "training time"))
    ax.set(xlim=edges[[0, -1]], ylim=edges[[0, -1]], aspect="equal")
    label = f"cross-validated {SCORING_LABELS[result.scoring]} (white is chance)"
    colorbar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label=label)
    colorbar.ax.set_ylim(max(colorbar.ax.get_ylim()[0], 0), min(colorbar.ax.get_ylim()[1], 1))
    return ax


def _require_decoding(result: object) -> None:
    if not isinstance(result, Decoding):
        raise InputError(f"result must be a result of decode_epochs, got {type(result).__name__}.")


def _get_diagonal(values: Array) -> Array:
    return values if values.ndim == 1 else values.diagonal()


def _format_time_label(result: Decoding, name: str) -> str:
    return f"{name} index" if result.channel_names is None else f"{name} (s)"


def _compute_cell_edges(times: Array) -> FloatArray:
    """Return the boundaries of cells that are centered on the evenly spaced `times`."""
    step = times[1] - times[0] if len(times) > 1 else 1
    return np.asarray(np.append(times, times[-1] + step) - step / 2, dtype=np.float64)


def _mask_significant_clusters(result: Decoding) -> BoolArray:
    mask = np.zeros(result.scores.shape, dtype=bool)
    for cluster in result.clusters or []:
        if cluster.p_value <= SIGNIFICANCE_LEVEL:
            mask |= cluster.mask
    return mask


def _trace_outline(mask: BoolArray, edges: FloatArray) -> FloatArray:
    """Return the (segments, 2, 2) cell edges that separate `mask` from its complement."""
    y, x = np.nonzero(np.diff(mask, axis=0, prepend=False, append=False))
    horizontal = np.column_stack([x, y, x + 1, y])
    y, x = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    return np.asarray(edges[np.vstack([horizontal, np.column_stack([x, y, x, y + 1])])]).reshape(-1, 2, 2)
