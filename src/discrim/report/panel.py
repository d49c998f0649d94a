"""Rendering of one plot for the HTML report.

Matplotlib draws the data only. This module writes the axes, and the title and legend become
HTML, which wraps on narrow screens and is much faster than matplotlib's tick and legend layout.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, ScalarFormatter

from discrim.core.runtime.errors import InputError
from discrim.report.content.blocks import Figure
from discrim.report.labels import unescape_label
from discrim.report.svg import FONT_SIZE, SvgRenderer, estimate_max_width, format_paint, format_text

TOP_MARGIN, SIDE_MARGIN, PADDING, LINE_HEIGHT = 6, 14, 6, FONT_SIZE + 4
TICK_ROTATION_DEGREES = 40  # For x tick labels that would overlap.


@dataclass(frozen=True, slots=True)
class Panel:
    title: str
    caption: str  # Without `svg`, the reason why there is no plot.
    svg: str = ""
    legend: tuple[tuple[Markup, str], ...] = ()  # (swatch, label)


class PanelAxes(Axes):
    """Axes that record legend entries instead of laying out a legend."""

    legend_entries: tuple[tuple[Any, str], ...] = ()

    def legend(self, handles: Any, labels: Any, **layout: Any) -> Any:  # type: ignore[override]
        self.legend_entries = tuple(zip(handles, labels, strict=True))


def draw_figure(figure: Figure, ax: Axes) -> tuple[str, str | None]:
    """Draw on `ax`. Return the plot's title and, if there is no plot, the reason."""
    try:
        figure.plot(ax=ax)
        reason = None if ax.axison else ax.texts[0].get_text()  # From `show_placeholder`.
    except InputError as error:
        reason = str(error)
    return unescape_label(ax.get_title("left") or ax.get_title() or ax.get_title("right")), reason


def render_panel(figure: Figure) -> Panel:
    """Draw `figure` and convert its axes to SVG."""
    size = figure.size.value
    ax = PanelAxes(MatplotlibFigure((size[0] / 72, size[1] / 72), dpi=72), (0, 0, 1, 1))
    title, reason = draw_figure(figure, ax)
    if reason is not None:
        return Panel(title, reason)
    template = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
    svg = template.format(*size, title, Markup("".join(_render_axes(ax, *size))))
    legend = tuple((_render_swatch(handle), unescape_label(label)) for handle, label in ax.legend_entries)
    return Panel(title, figure.caption, svg, legend)


def _render_axes(ax: Axes, figure_width: int, figure_height: int) -> list[str]:
    (x_ticks, x_labels), (y_ticks, y_labels) = _get_visible_ticks(ax.xaxis), _get_visible_ticks(ax.yaxis)
    x_title_lines, y_title = unescape_label(ax.get_xlabel()).split("\n"), unescape_label(ax.get_ylabel())
    left = max(estimate_max_width(y_labels) + PADDING + (LINE_HEIGHT + 2) * bool(y_title), SIDE_MARGIN)
    right, tick_height, x_tick_style = figure_width - SIDE_MARGIN, float(LINE_HEIGHT + PADDING), ("middle", 0)
    if estimate_max_width(x_labels) > (right - left) / max(len(x_labels), 1):
        x_tick_style = ("end", TICK_ROTATION_DEGREES)
        left = max(left, 0.7 * estimate_max_width(x_labels[:1]))  # The first label extends to the left.
        tick_height += estimate_max_width(x_labels) * np.sin(np.radians(TICK_ROTATION_DEGREES))
    bottom = figure_height - tick_height - LINE_HEIGHT * len(x_title_lines)
    width, height = right - left, bottom - TOP_MARGIN
    ax.set_position((left / figure_width, 1 - bottom / figure_height, width / figure_width, height / figure_height))
    xs = ax.get_xaxis_transform().transform(np.c_[x_ticks, np.zeros(len(x_ticks))])[:, 0]
    ys = figure_height - ax.get_yaxis_transform().transform(np.c_[np.zeros(len(y_ticks)), y_ticks])[:, 1]
    grid = "".join(f"M{x:.1f} {TOP_MARGIN}V{bottom:.1f}" for x in xs if _is_continuous(ax.xaxis))
    grid += "".join(f"M{left:.1f} {y:.1f}h{width:.1f}" for y in ys if _is_continuous(ax.yaxis))
    bounds = f'x="{left:.1f}" y="{TOP_MARGIN}" width="{width:.1f}" height="{height:.1f}"'

    renderer = SvgRenderer(figure_height)
    elements = renderer.elements
    elements.append(f'<path class="grid" d="{grid}"/><rect class="frame" {bounds}/>')
    elements.append(f'<svg {bounds} viewBox="{left:.1f} {TOP_MARGIN} {width:.1f} {height:.1f}">')  # Clips the data.
    for artist in sorted([*ax.collections, *ax.patches, *ax.lines], key=lambda artist: artist.zorder):
        artist.draw(renderer)
    elements.append("</svg>")
    for annotation in ax.texts:
        renderer.draw_label(annotation)
    for x, label in zip(xs, x_labels, strict=True):
        elements.append(format_text(x, bottom + LINE_HEIGHT, label, "tick", *x_tick_style))
    for y, label in zip(ys, y_labels, strict=True):
        elements.append(format_text(left - PADDING, y + 4, label, "tick", "end"))
    for index, line in enumerate(x_title_lines):
        elements.append(
            format_text(left + width / 2, bottom + tick_height + FONT_SIZE + LINE_HEIGHT * index, line, "axis")
        )
    return [*elements, format_text(FONT_SIZE, (TOP_MARGIN + bottom) / 2, y_title, "axis", rotation=90)]


def _is_continuous(axis: Axis) -> bool:
    return not isinstance(axis.get_major_locator(), FixedLocator)


def _get_visible_ticks(axis: Axis) -> tuple[Any, list[str]]:
    """Return the locations and labels of the major ticks within the view limits."""
    (low, high), locations = sorted(axis.get_view_interval()), np.asarray(axis.get_majorticklocs())
    if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):  # Its offset would need a separate label.
        labels = [f"{location + 0.0:,g}" for location in locations.tolist()]
    else:
        labels = [unescape_label(label) for label in formatter.format_ticks(locations.tolist())]
    visible = np.flatnonzero((locations >= low) & (locations <= high))
    return locations[visible], [labels[index] for index in visible]


def _render_swatch(handle: Any) -> Markup:
    if isinstance(handle, Line2D):
        line, renderer = Line2D([1, 9, 17], [6] * 3), SvgRenderer(12)
        transform = line.get_transform()
        line.update_from(handle)
        line.set(transform=transform, markevery=[1], markersize=8, clip_on=False, alpha=None)
        line.draw(renderer)
        content = "".join(renderer.elements)
    else:
        content = f'<path d="M3 1h12v10h-12z" {format_paint("fill", handle.get_facecolor())}/>'
    return Markup(f'<svg viewBox="0 0 18 12" aria-hidden="true">{content}</svg>')
