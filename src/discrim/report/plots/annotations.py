"""Text labels for points, positioned so that they overlap neither each other nor the labeled points."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from discrim.report.labels import escape_label
from discrim.report.plots import style
from discrim.report.svg import FONT_SIZE, estimate_max_width

# All lengths are in points.
ANNOTATION_FONT_SIZE, TEXT_HEIGHT, MARKER_RADIUS = 9, 11, 5
DISTANCES = np.array([6, 13, 22, 33, 46, 62, 80])  # From a point to the edge of its label.
ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])


class Annotation(NamedTuple):
    x: float
    y: float
    text: str
    is_bold: bool = False


def draw_annotations(ax: Axes, annotations: list[Annotation]) -> None:
    """Draw each label at the nearest free position, with a leader line if that is far. The limits must be final."""
    if not annotations:
        return
    size, limits = np.array(style.estimate_plot_size(ax)), np.array([ax.get_xlim(), ax.get_ylim()])
    origin, scale = limits[:, 0], size / (limits[:, 1] - limits[:, 0])
    anchors = (np.array([annotation[:2] for annotation in annotations], dtype=float) - origin) * scale
    directions = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
    offsets = (DISTANCES[:, None, None] * directions).reshape(-1, 2)
    sides = np.tile(np.clip(2 * directions, -1, 1), (len(DISTANCES), 1))
    centers, extents = anchors, np.full(anchors.shape, float(MARKER_RADIUS))  # The occupied boxes.
    crowding = np.exp(-np.linalg.norm(anchors[:, None] - anchors, axis=2) / 40).sum(axis=1)
    for index in np.argsort(-crowding, kind="stable"):  # The most crowded points have the fewest choices.
        annotation, anchor = annotations[index], anchors[index]
        extent = np.array([estimate_max_width([annotation.text]) * ANNOTATION_FONT_SIZE / FONT_SIZE, TEXT_HEIGHT]) / 2
        candidates = np.clip(anchor + offsets + sides * extent, extent, np.maximum(size - extent, extent))
        overlaps = np.maximum(extent + extents - np.abs(candidates[:, None] - centers), 0).prod(axis=2).sum(axis=1)
        center = candidates[overlaps.round(6).argmin()]
        centers, extents = np.vstack([centers, center]), np.vstack([extents, extent])
        edge = np.clip(anchor, center - extent, center + extent)
        if np.linalg.norm(edge - anchor) > DISTANCES[0] + 2:
            ax.plot(*(np.array([anchor, edge]) / scale + origin).T, lw=0.6, color=style.GRAY, zorder=3.5)
        # The width is an upper estimate, so a label beside its point is aligned on the near edge.
        side = int(np.sign(center[0] - anchor[0])) * (abs(center[0] - anchor[0]) >= extent[0])
        x, y = (center - [side * extent[0], 0]) / scale + origin
        ax.text(
            x,
            y,
            escape_label(annotation.text),
            ha=("right", "center", "left")[side + 1],
            va="center",
            size=ANNOTATION_FONT_SIZE,
            weight="bold" if annotation.is_bold else "normal",
            color=style.TEXT_COLOR,
            path_effects=[withStroke(linewidth=2.5, foreground="white")],
            zorder=4,
        )
