"""Truncation and escaping of class and column names for display."""

import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

from discrim.core.runtime.findings import escape_control_characters
from discrim.preprocessing.transforms import Transform

MAX_LABEL_WIDTH = 40
# Control characters, line separators, bidirectional overrides, lone surrogates and the noncharacters that XML forbids.
UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    """Replace what a document cannot hold with Python escapes. Joiners and spaces, which scripts need, are kept."""
    return UNPRINTABLE_PATTERN.sub(lambda match: escape_control_characters(match[0]), text)


def compute_text_width(text: str) -> int:
    """Return the width in character cells. A full-width character takes two."""
    if text.isascii():
        return len(text)
    return len(text) + sum(east_asian_width(character) in "WF" for character in text)


def estimate_proportional_width(text: str) -> float:
    """Return the width in a proportional font, in which a digit has a width of 1."""
    return compute_text_width(text) + sum(0.7 if char in "MWmw%" else 0.25 * char.isupper() for char in text)


def truncate_label(name: Any, max_width: int = MAX_LABEL_WIDTH) -> str:
    """Return one printable line. The middle is elided, because names may differ only in their suffix."""
    text = escape_unprintable(str(name))
    if compute_text_width(text) <= max_width:
        return text
    prefix_length, suffix_length = (
        sum(width <= limit for width in accumulate(map(compute_text_width, characters)))
        for characters, limit in [(text, max_width // 2), (text[::-1], (max_width - 1) // 2)]
    )
    return f"{text[:prefix_length]}…{text[len(text) - suffix_length :]}"


def escape_label(name: Any, max_width: int = MAX_LABEL_WIDTH) -> str:
    """Truncate `name` and escape it so that matplotlib does not parse it as mathtext."""
    return truncate_label(name, max_width).replace("$", r"\$")


def unescape_label(label: str) -> str:
    return label.replace(r"\$", "$")


def label_transformed_columns(transforms: Iterable[Transform]) -> dict[str, str]:
    """Map the name of each transformed column to a label such as "log(ALP)"."""
    return {column: f"{step.name}({column})" for step in transforms for column in step.columns}


def format_setting(value: Any) -> str:
    """Format the value of a hyperparameter, which is a number or a string."""
    return str(value) if isinstance(value, str) else f"{value:.3g}"
