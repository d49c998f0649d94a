"""Options that several commands share, and their parsers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from discrim.core.runtime.errors import InputError
from discrim.io.options import ReadOptions
from discrim.io.output_kinds import OutputKind, require_replaceable
lazy from discrim.datasets.label_normalization import match_label_keys
lazy from discrim.io.atomic import require_writable
lazy from discrim.models.base import Discriminant
lazy from discrim.persistence.model_files import load

Flag = Annotated[bool, Parameter(negative=())]
ColumnNames = Annotated[list[str] | None, Parameter(negative=(), consume_multiple=False)]
ReadOptionGroup = Annotated[ReadOptions, Parameter(name="*", negative=(), group="Reading the file")]

JsonFlag = Annotated[Flag, Parameter(help="Print the results as JSON.")]
Label = Annotated[
    list[str],
    Parameter(
        negative=(),
        consume_multiple=False,
        help="The column that holds the classes. If it is repeated, the classes are the combinations.",
    ),
]
Features = Annotated[ColumnNames, Parameter(help="The columns to use, separated by commas. By default, all others.")]
Ignore = Annotated[ColumnNames, Parameter(help="The columns to leave out.")]
Weights = Annotated[str | None, Parameter(help="The column of row weights.")]
WeightType = Annotated[
    Literal["frequency", "sampling"] | None,
    Parameter(help="Whether a whole-number weight counts identical cases, or is a survey's sampling weight."),
]
Missing = Annotated[
    Literal["fill", "drop"],
    Parameter(help="Whether an incomplete row is used through the values that it has, or is left out."),
]
Transform = Annotated[
    list[str] | None,
    Parameter(
        negative=(),
        consume_multiple=False,
        help="none, auto for skewed columns, log:COLS, sqrt:COLS, or clr:COLS for a composition. It can be repeated.",
    ),
]
Priors = Annotated[str | None, Parameter(help="Like a=0.9,b=0.1, or equal. By default, the class proportions.")]
Costs = Annotated[str | None, Parameter(help="The cost of missing a class, like b=10, or a matrix like '0,1;10,0'.")]
PriorsOverride = Annotated[str | None, Parameter(help="Use these priors, like a=0.9,b=0.1, without refitting.")]
CostsOverride = Annotated[str | None, Parameter(help="Use these costs, like b=10, without refitting.")]

DEFAULT_READ_OPTIONS = ReadOptions()
NUMBER_PATTERN = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*"


def parse_priors(text: str | None) -> Any:
    """Parse "equal", "a=0.9,b=0.1" or "0.9,0.1"."""
    if text is None or text.lower() == "equal":
        return text and "equal"
    if re.fullmatch(rf"{NUMBER_PATTERN}(,{NUMBER_PATTERN})*", text):
        return list(map(float, text.split(",")))
    return _parse_pairs(text, "--priors", "a=0.9,b=0.1 or equal")


def parse_costs(text: str | None) -> Any:
    """Parse "b=10", or a matrix such as "0,1;10,0"."""
    if text is None:
        return None
    if re.fullmatch(rf"{NUMBER_PATTERN}([,;]{NUMBER_PATTERN})+", text):
        return [list(map(float, row.split(","))) for row in text.split(";")]
    return _parse_pairs(text, "--costs", "b=10, or a matrix such as '0,1;10,0'")


def parse_shrinkage(text: str | None) -> float | str | None:
    """Parse a number, and leave a keyword for the estimator to validate."""
    return float(text) if text is not None and re.fullmatch(NUMBER_PATTERN, text) else text


def load_with_overrides(path: Path, priors: str | None, costs: str | None) -> Discriminant:
    """Load a model, and apply the values of --priors and --costs to it."""
    model: Discriminant = load(path)
    settings = parse_priors(priors), parse_costs(costs)
    return model.with_decision(*(match_label_keys(setting, model.classes_) for setting in settings))


def validate_paths(outputs: Mapping[OutputKind, Path | None], inputs: Sequence[str | Path | None]) -> None:
    """Reject conflicting paths, and outputs that are unwritable or hold other data, before any work starts."""
    if inputs.count("-") > 1:
        raise InputError("Standard input can be read only once, so only one file can be '-'.")
    used_paths = [Path(path).resolve() for path in inputs if path is not None]
    for kind, output in outputs.items():
        if output is None:
            continue
        require_writable(output)
        if output.resolve() in used_paths:
            raise InputError(f"Cannot write {str(output)!r}: this command already uses that file.")
        require_replaceable(output, kind)
        used_paths.append(output.resolve())


def _parse_pairs(text: str, option: str, example: str) -> dict[str, float]:
    """Parse label=number pairs. Labels may contain commas and equals signs, since only "=number," ends a pair."""
    matches = list(re.finditer(rf"(.+?)=({NUMBER_PATTERN})(?:,|$)", text))
    pairs = {match[1].strip(): float(match[2]) for match in matches}
    if not matches or matches[-1].end() < len(text):
        raise InputError(f"Cannot parse {option} {text!r}. Expected a value like {example}.")
    if len(pairs) < len(matches):
        raise InputError(f"{option} names a class twice in {text!r}.")
    return pairs
