"""Normalization keys that identify variant spellings of a column name, label or category."""

import re
import unicodedata
from collections.abc import Iterable

from discrim.preprocessing.encoding import WHOLE_NUMBER_PATTERN

INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))
COMBINATION_SEPARATOR = " / "  # Joins the names, and the values, of several label columns.
CASE_INSENSITIVE_KEYS = frozenset({"no", "ja", "si", "sí", "ok", "on", "up"})


def normalize_text(text: str) -> str:
    """Convert `text` to NFC, remove invisible characters and collapse whitespace."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text).translate(INVISIBLE_CHARACTERS)
    return " ".join(text.split())


def fold_case(text: str) -> str:
    """Apply `normalize_text`, and also fold letter case and character width."""
    return unicodedata.normalize("NFKC", normalize_text(text)).casefold()


def compute_name_key(name: str) -> str:
    """Return a key that is equal for column names such as 'Body mass' and 'body_mass'."""
    return re.sub(r"[\s_]+", "", fold_case(name))


def compute_label_key(label: str, keep_case: bool) -> str:
    """Return a key that is equal for all spellings of `label`."""
    key = normalize_text(label) if keep_case else fold_case(label)
    if integer_match := WHOLE_NUMBER_PATTERN.fullmatch(key):
        return integer_match[1]
    return key if keep_case or not key.endswith(".") else re.sub(r"(?<=[^\W\d]{3})\.$", "", key)


def is_case_sensitive(key: str) -> bool:
    """Return whether letter case may be significant for `key`, as it is in the genotypes Aa and AaBb."""
    if COMBINATION_SEPARATOR in key:
        return any(map(is_case_sensitive, key.split(COMBINATION_SEPARATOR)))
    letters = "".join(filter(str.isalpha, key))
    return key not in CASE_INSENSITIVE_KEYS and bool(re.fullmatch(r".{1,2}|(?:(.)\1)+", letters))


def group_spellings(spellings: Iterable[str], keep_case: bool) -> dict[str, list[str]]:
    """Group `spellings` by `compute_label_key`."""
    groups: dict[str, list[str]] = {}
    for spelling in spellings:
        groups.setdefault(compute_label_key(spelling, keep_case), []).append(spelling)
    return groups
