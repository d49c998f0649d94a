"""Result tables, and the reasons for missing tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from discrim.core.runtime.errors import UnavailableError
lazy from discrim.report.formats.latex_text import format_frame_for_latex


class ResultFrame(pd.DataFrame):  # type: ignore[misc]
    """A data frame whose `to_latex` escapes names and formats headings and p-values as the report does."""

    @property
    def _constructor(self) -> type[ResultFrame]:
        return ResultFrame

    def to_latex(self, buf: Any = None, **options: Any) -> Any:
        """Return or write a ``tabular``. With `escape` or `formatters`, this is the method of pandas."""
        frame = pd.DataFrame(self)
        if not options.keys() & {"escape", "formatters"}:
            frame, options = format_frame_for_latex(frame, options)
        return frame.to_latex(buf, **options)


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    title: str
    frame: pd.DataFrame | None
    note: str = ""  # How to interpret `frame` or, if that is None, why the table is missing.
    is_test: bool = False  # Whether it holds p-values, which assume independent, unselected data.

    def __post_init__(self) -> None:
        if self.frame is not None:
            object.__setattr__(self, "frame", ResultFrame(self.frame))


class MissingTableError(UnavailableError, KeyError):
    """The table does not exist for these data."""


@dataclass(frozen=True, slots=True, eq=False)
class Tables(Mapping[str, pd.DataFrame]):
    """Data frames by name. `entries` also has the titles, the notes and the missing tables."""

    entries: dict[str, Table]

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self.entries:
            raise MissingTableError(f"There is no table {name!r}. Available tables: {', '.join(self)}.")
        if (table := self.entries[name]).frame is None:
            raise MissingTableError(f"There is no {name} table. {table.note}")
        return table.frame

    def __iter__(self) -> Iterator[str]:
        return (name for name, table in self.entries.items() if table.frame is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)
