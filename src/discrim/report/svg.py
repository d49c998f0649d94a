"""A matplotlib renderer that writes compact inline SVG, with no element ids.

Matplotlib's SVG backend takes four times the CPU time and doubles the page size. It also needs
global rcParams for text elements and reproducible ids, and its style sheet applies to the whole page.
"""

from typing import Any

import numpy as np
from markupsafe import escape
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_hex
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from discrim.core.runtime.arrays import FloatArray
from discrim.report.labels import estimate_proportional_width, unescape_label

FONT_SIZE = 12
CHARACTER_WIDTH = 0.58 * FONT_SIZE  # A conservative mean, because the browser selects the font.
PATH_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
TEXT_ANCHORS = {"left": "start", "center": "middle", "right": "end"}


class SvgRenderer(RendererBase):
    """Collects SVG elements. One figure point is one SVG unit, and y is flipped about `height`."""

    def __init__(self, height: float) -> None:
        super().__init__()
        self.elements: list[str] = []
        self.flip_transform = Affine2D().scale(1, -1).translate(0, height)

    def draw_path(self, gc: Any, path: Any, transform: Any, rgbFace: Any = None) -> None:
        segments = path.iter_segments(transform + self.flip_transform, simplify=path.should_simplify)
        commands = ("Z" if code == Path.CLOSEPOLY else PATH_COMMANDS[code] + _join_numbers(xy) for xy, code in segments)
        self._append_path("".join(commands), gc, rgbFace)

    def draw_markers(
        self, gc: Any, marker_path: Any, marker_trans: Any, path: Any, trans: Any, rgbFace: Any = None
    ) -> None:
        if len(path.vertices) == 1:  # Matplotlib also sends single-path collections here, and they can have holes.
            translation = Affine2D().translate(*trans.transform(path.vertices[0]))
            self.draw_path(gc, marker_path, marker_trans + translation, rgbFace)
            return
        marker = _format_marker(marker_path, marker_trans)
        centers = (trans + self.flip_transform).transform(path.vertices)
        centers = centers[np.isfinite(centers).all(axis=1)].tolist()
        self._append_path("".join(f"M{x:.1f} {y:.1f}{marker}" for x, y in centers), gc, rgbFace)

    def draw_label(self, label: Any) -> None:
        """Write a matplotlib `Text` as a text element, so that the browser handles layout and font fallback."""
        x, y = (label.get_transform() + self.flip_transform).transform(label.get_unitless_position())
        y += 0.35 * FONT_SIZE * (label.get_verticalalignment() == "center")
        css_class = "value" if not label.get_path_effects() else f"annotation {label.get_fontweight()}"
        text_anchor = TEXT_ANCHORS[label.get_horizontalalignment()]
        self.elements.append(format_text(x, y, unescape_label(label.get_text()), css_class, text_anchor))

    def _append_path(self, path_data: str, gc: Any, face_color: Any) -> None:
        attributes = 'fill="none"' if face_color is None else format_paint("fill", face_color)
        if gc.get_linewidth() and gc.get_rgb()[3]:
            attributes += f' {format_paint("stroke", gc.get_rgb())} stroke-width="{gc.get_linewidth():g}"'
            if (dashes := gc.get_dashes()[1]) is not None:
                attributes += f' stroke-dasharray="{_join_numbers(np.array(dashes))}"'
        if path_data:
            self.elements.append(f'<path d="{path_data}" {attributes}/>')


def format_paint(attribute: str, rgba: Any) -> str:
    opacity = f' {attribute}-opacity="{rgba[3]:.2g}"' if len(rgba) > 3 and rgba[3] < 1 else ""
    return f'{attribute}="{to_hex(rgba)}"{opacity}'


def format_text(x: float, y: float, text: str, css_class: str, text_anchor: str = "middle", rotation: float = 0) -> str:
    transform = f' transform="rotate({-rotation} {x:.1f} {y:.1f})"' if rotation else ""
    attributes = f'class="{css_class}" x="{x:.1f}" y="{y:.1f}"{transform} text-anchor="{text_anchor}"'
    return f"<text {attributes}>{escape(text)}</text>"


def estimate_max_width(labels: list[str]) -> float:
    return CHARACTER_WIDTH * max(map(estimate_proportional_width, labels), default=0)


def _format_marker(path: Any, transform: Any) -> str:
    """Return path commands relative to the marker's center, so that one path element can hold all markers."""
    if path is Path.unit_circle():  # Two arcs take a third of the bytes of eight Bezier curves.
        r = round(float(transform.transform((1, 0))[0]), 1)
        return f"m{-r} 0a{r} {r} 0 1 0 {2 * r} 0a{r} {r} 0 1 0 {-2 * r} 0z"
    commands, current_point = "", np.zeros(2)
    for points, code in path.iter_segments(transform + Affine2D().scale(1, -1), simplify=False):
        if code == Path.CLOSEPOLY:
            return commands + "z"
        vertices = points.reshape(-1, 2).round(1)
        commands += PATH_COMMANDS[code].lower() + _join_numbers((vertices - current_point).ravel())
        current_point = vertices[-1]
    return commands


def _join_numbers(values: FloatArray) -> str:
    return " ".join(f"{round(value, 1):g}" for value in values.tolist())
