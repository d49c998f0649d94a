"""Rendering of the report's figures to PNG images."""

import io
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.font_manager import fontManager, get_font

from discrim.report.content.blocks import Figure, FigureSize
from discrim.report.panel import draw_figure

DEFAULT_FONT, FONT_SIZE, DOTS_PER_INCH = "DejaVu Sans", 9, 200
WIDTH_INCHES = 6.7
HEIGHTS_INCHES = {FigureSize.SHORT: 2.5, FigureSize.WIDE: 2.8, FigureSize.THIRD: 2.8, FigureSize.HALF: 3.5}
FULL_SIZE_INCHES = (9.0, 7.4)  # It is scaled down to the page, so its text is smaller.


@dataclass(frozen=True, slots=True)
class Image:
    title: str
    caption: str  # Without `png`, the reason why there is no plot.
    png: bytes | None


def render_image(figure: Figure, font_families: list[str]) -> Image:
    size = FULL_SIZE_INCHES if figure.size is FigureSize.FULL else (WIDTH_INCHES, HEIGHTS_INCHES[figure.size])
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcParams.update({"font.family": font_families, "font.size": FONT_SIZE, "text.usetex": False})
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = MatplotlibFigure(size, layout="constrained")
        title, reason = draw_figure(figure, ax := canvas.subplots(gridspec_kw={"bottom": 0, "top": 1}))
        if reason is not None:
            return Image(title, reason, None)
        ax.set_title("")  # The caption has the title.
        canvas.savefig(buffer := io.BytesIO(), format="png", dpi=DOTS_PER_INCH)
    return Image(title, figure.caption, buffer.getvalue())


def find_font_families(names: Iterable[object]) -> list[str]:
    """Return the default font, followed by installed fonts for the characters of `names` that it lacks."""
    families = [DEFAULT_FONT]
    codes = {ord(character) for name in names for character in str(name) if character.isprintable()}
    fonts = [font for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400)]
    for font in sorted(fonts, key=lambda font: (font.name != DEFAULT_FONT, font.name)):
        if not codes:
            break
        if font.name.startswith("Last Resort"):  # It has a placeholder for every character.
            continue
        with suppress(OSError, RuntimeError):  # The font was removed, or has only bitmaps.
            if covered := set(filter(get_font(font.fname).get_char_index, codes)):
                families.append(font.name)
                codes -= covered
    return list(dict.fromkeys(families))
