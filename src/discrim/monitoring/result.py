"""The result of a drift test, and its text."""

from dataclasses import asdict, dataclass
from typing import Any

from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.findings import format_label, format_labels, format_list
from discrim.core.runtime.number_formatting import format_p_value

SIGNIFICANCE_LEVEL = 0.05
SMALL_BATCH_ROWS = 30
CHECK_DESCRIPTIONS = {
    "means": "the batch's mean is no mix of the class means",
    "column_means": "a column's mean lies beyond every class's",
    "scores": "a class has moved or changed its spread along an axis that parts the classes",
    "distances": "the rows' distances from their nearest class have changed",
    "column_histograms": "a column's values are no mix of the classes' values",
}


@dataclass(frozen=True, slots=True)
class Check:
    """The p-value of one test, or the reason that it was skipped."""

    name: str
    p_value: float | None
    reason: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """Whether a batch is still a mixture of the classes that a model was fitted to.

    Attributes
    ----------
    p_value : float
        Combined over all the checks.
    class_mix, training_mix : (k,) arrays
        The estimated proportions of `classes` in the batch, and their proportions in training.
    mix_changed : bool
        Whether those differ significantly. That alone is not drift.
    columns : list
        The names, or indices, of the columns that drifted, most significant first. Empty without drift.
    rows_left_out : int
        The rows that the model could not use. `rows` and `p_value` cover only the others.
    incomplete_rows : int
        Those of `rows` that have a missing value. Only the checks of single columns use them.
    sparse_columns, lost_columns : tuple
        The columns that are missing in most rows, and those of them that were far more complete in training.
        A lost column is drift.
    """

    p_value: float
    rows: int
    classes: Array
    class_mix: FloatArray
    training_mix: FloatArray
    mix_changed: bool
    columns: list[Any]
    checks: tuple[Check, ...]
    rows_left_out: int = 0
    incomplete_rows: int = 0
    sparse_columns: tuple[Any, ...] = ()
    lost_columns: tuple[Any, ...] = ()

    @property
    def drifted(self) -> bool:
        """Whether drift is significant at the 5% level, or most rows were unusable or lost a column."""
        return self.p_value < SIGNIFICANCE_LEVEL or self.is_mostly_unusable or bool(self.lost_columns)

    @property
    def is_mostly_unusable(self) -> bool:
        """Whether more than half of the batch was left out, so that `p_value` does not describe it."""
        return self.rows_left_out > self.rows

    @property
    def text(self) -> str:
        return " ".join([*self._format_verdict(), *self._format_class_mix(), *self._format_limitations()])

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values that strict JSON can hold."""
        return {
            "drifted": self.drifted,
            "p_value": self.p_value,
            "rows": self.rows,
            "rows_left_out": self.rows_left_out,
            "incomplete_rows": self.incomplete_rows,
            "classes": [c if isinstance(c, str | int | float) else str(c) for c in self.classes.tolist()],
            "class_mix": self.class_mix.tolist(),
            "training_mix": self.training_mix.tolist(),
            "mix_changed": self.mix_changed,
            "columns": list(self.columns),
            "checks": [asdict(check) for check in self.checks],
            "text": self.text,
        }

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return (
            f"Drift(drifted={self.drifted}, p_value={self.p_value:.3g}, "
            f"mix_changed={self.mix_changed}, columns=[{format_labels(self.columns)}])"
        )

    def _format_verdict(self) -> list[str]:
        batch = f"{self.rows:,} row{'s' * (self.rows != 1)} ({format_p_value(self.p_value)})"
        left_out = f"{self.rows_left_out:,} of {self.rows + self.rows_left_out:,} rows"
        if self.is_mostly_unusable:
            return [
                f"Drift was found: the model could not use {left_out}, which leaves {batch}.",
                *[f"Columns at fault, worst first: {format_labels(self.columns)}."] * bool(self.columns),
                "Check how the batch was collected and exported.",
            ]
        if self.lost_columns:
            return [
                f"Drift was found in {batch}: most have no value in {format_labels(self.lost_columns)}.",
                "Check how the batch was collected and exported.",
            ]
        if not self.drifted:
            return [f"No drift was found in {batch}.", *[f"That leaves out {left_out}."] * bool(self.rows_left_out)]
        p_values = {check.name: check.p_value for check in self.checks if check.p_value is not None}
        columns = f"Columns that moved, worst first: {format_labels(self.columns)}."
        return [
            f"Drift was found in {batch}: {CHECK_DESCRIPTIONS[min(p_values, key=p_values.__getitem__)]}.",
            columns if self.columns else "No single column stands out.",
            "Check how the batch was measured, and label some rows to see whether to refit.",
        ]

    def _format_class_mix(self) -> list[str]:
        proportions = zip(self.classes, self.class_mix, self.training_mix, strict=True)
        summary = format_list([f"{new:.0%} class {format_label(c)} (was {old:.0%})" for c, new, old in proportions])
        if self.drifted:
            return [f"The class mix, which drift makes unreliable, is about {summary}."]
        if self.mix_changed:
            return [f"The class mix has changed to about {summary}.", "If that lasts, set new priors."]
        return [f"The class mix is about {summary}, which is no clear change."]

    def _format_limitations(self) -> list[str]:
        skipped: dict[str, list[str]] = {}
        for check in self.checks:
            if check.reason is not None:
                skipped.setdefault(check.reason, []).append(check.name)
        sentences = [
            f"The check{'s' * (len(names) > 1)} of {', '.join(names).replace('_', ' ')} could not run: {reason}."
            for reason, names in skipped.items()
        ]
        if names := [name for name in self.sparse_columns if name not in self.lost_columns]:
            sentences.append(f"Most values of {format_labels(names)} are missing.")
        if self.incomplete_rows:
            subject = "1 row has" if self.incomplete_rows == 1 else f"{self.incomplete_rows:,} rows have"
            sentences.append(f"{subject} missing values. Such rows count only in the checks of single columns.")
        if self.rows < SMALL_BATCH_ROWS and not self.drifted:
            sentences.append("So few rows can show only a large change.")
        return sentences
