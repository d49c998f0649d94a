"""The export command."""

import warnings
from pathlib import Path

from discrim.cli.console import get_output_stream
from discrim.cli.options import ColumnNames, CostsOverride, PriorsOverride, load_with_overrides, validate_paths
from discrim.core.runtime.errors import InputError, PrivacyWarning
from discrim.io.output_kinds import OutputKind
lazy from discrim.export.onnx.model import to_onnx
lazy from discrim.export.sql import to_sql
lazy from discrim.io.atomic import replace_atomically
lazy from discrim.models.access import get_fitted_model
lazy from discrim.models.base import Discriminant


def export(
    model: Path,
    /,
    *,
    sql: str | None = None,
    onnx: Path | None = None,
    keep: ColumnNames = None,
    priors: PriorsOverride = None,
    costs: CostsOverride = None,
) -> None:
    """Write a saved model as one SQL SELECT, or as an ONNX file.

    Parameters
    ----------
    model
        A saved model. A kernel model cannot be written as SQL.
    sql
        Print a SELECT that gives predicted and `p_<class>`... for each row of the table with this name.
    onnx
        Write an ONNX model to this file.
    keep
        Columns to copy into the result of the SELECT, separated by commas.
    """
    if (sql is None) == (onnx is None):
        raise InputError("Specify either --sql TABLE or --onnx FILE.")
    if sql is not None:
        kept_columns = [*names.split(",") for names in keep or []]
        query = to_sql(load_with_overrides(model, priors, costs), sql, kept_columns)
        get_output_stream().write(f"{query}\n".encode(errors="surrogateescape"))  # UTF-8, regardless of the locale.
    elif onnx is not None:
        if keep:
            raise InputError("--keep applies only to --sql. An ONNX model returns its rows in the order of the input.")
        validate_paths({OutputKind.ONNX: onnx}, [model])
        _write_onnx(load_with_overrides(model, priors, costs), onnx)


def _write_onnx(model: Discriminant, path: Path) -> None:
    content = to_onnx(model).SerializeToString()
    _, holds_rows = get_fitted_model(model).fit.remove_training_rows()
    with replace_atomically(path, private=holds_rows) as temporary_path:
        temporary_path.write_bytes(content)
    if holds_rows:
        message = f"{path.name} can reveal training rows. Only its owner can read it: share it as you would the data."
        warnings.warn(message, PrivacyWarning, stacklevel=2)
