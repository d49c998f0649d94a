"""Colors, markers, ticks and legends shared by the plots."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FixedFormatter, FixedLocator, FuncFormatter, MaxNLocator
lazy import matplotlib.pyplot as plt

from discrim.core.runtime.arrays import FloatArray
from discrim.report.labels import escape_label

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")  # Okabe-Ito: colorblind-safe.
MARKERS = "os^DvP<X>"  # Nine markers and seven colors give 63 distinct pairs.
BLUE, VERMILION = COLORS[:2]
TEXT_COLOR, GRAY = "#1c2430", "#6b7480"
MAX_LEGEND_ROWS = 18
AXIS_MARGIN = 0.08
PLOT_AREA_FRACTION = 0.8

type LegendEntry = tuple[Artist, str]


def prepare_axes(ax: Axes | None, title: str) -> Axes:
    """Set the title and tick locators of `ax`, or of new pyplot axes if it is None."""
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    ax.set_title(title)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    return ax


def estimate_plot_size(ax: Axes) -> tuple[float, float]:
    """Return the width and height in points that remain of `ax` once ticks and titles are laid out."""
    scale = 72 / ax.figure.dpi * PLOT_AREA_FRACTION
    return ax.bbox.width * scale, ax.bbox.height * scale


def get_color(code: int) -> str:
    return COLORS[code % len(COLORS)]


def get_marker_style(code: int, size: float) -> dict[str, Any]:
    """Return the `Axes.plot` keyword arguments for the points of class `code`."""
    marker = MARKERS[code % len(MARKERS)]
    size *= 1.25 if marker in "^v<>PX" else 1  # These markers have a smaller area.
    return {"ls": "", "marker": marker, "ms": size, "mew": 0, "color": get_color(code)}


def compute_limits(values: FloatArray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    margin = AXIS_MARGIN * (high - low) or 1
    return low - margin, high + margin


def draw_reference_line(ax: Axes, x: Any, y: Any) -> Artist:
    return ax.plot(x, y, ls="--", lw=1, color=GRAY)[0]


def add_legend(ax: Axes, entries: Sequence[LegendEntry]) -> Axes:
    """Add a legend to the right of `ax` and return `ax`. Explicit labels may start with an underscore."""
    if not entries:
        return ax
    handles, labels = [handle for handle, _ in entries], [label for _, label in entries]
    ncols = 1 + (len(entries) - 1) // MAX_LEGEND_ROWS
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), ncols=ncols, frameon=False, fontsize="small")
    return ax


def set_category_ticks(axis: Axis, names: Sequence[Any], max_width: int = 20, max_ticks: int = 20) -> None:
    """Label the locations 0, 1, ... with `names`, with a stride that gives at most `max_ticks` ticks."""
    indices = range(0, len(names), 1 + (len(names) - 1) // max_ticks)
    axis.set_major_locator(FixedLocator(indices))
    axis.set_major_formatter(FixedFormatter([escape_label(names[index], max_width) for index in indices]))


def set_percent_ticks(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(lambda rate, _: f"{100 * rate:.4g}%"))


def show_placeholder(ax: Axes, reason: str) -> Axes:
    """Hide the axes and display the reason why there is no plot."""
    ax.text(0.5, 0.5, reason, ha="center", va="center", color=GRAY, transform=ax.transAxes)
    ax.set_axis_off()
    return ax
