"""Excel and OpenDocument workbooks. A sheet is converted to CSV, so that the same layout detection applies."""

import csv
import shutil
import tempfile
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_labels
from discrim.io.options import ReadOptions
from discrim.io.spelling import compute_name_key


def convert_sheet_to_csv(path: Path, name: str, options: ReadOptions, output_path: Path) -> list[str]:
    """Write `options.sheet`, or else the first visible sheet with a table, and return notes on the selection."""
    with _open_workbook(path, name) as workbook:
        candidates = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet is not None:
            candidates = [_find_sheet(workbook.sheet_names, options.sheet, name)]
        has_choice = len(candidates) > 1
        sheets = (workbook.get_sheet_by_name(sheet_name, load_merged_cells=False) for sheet_name in candidates)
        if (sheet := next((sheet for sheet in sheets if sheet.width >= (2 if has_choice else 1)), None)) is None:
            raise InputError(f"{name} has no table in {format_labels(candidates)}.")
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        with output_path.open("w", encoding="utf-8", newline="") as output:
            output.write("\n" * (sheet.start or (0, 0))[0])  # Keep line numbers equal to sheet rows, for --header.
            csv.writer(output).writerows([_format_value(cell, decimal) for cell in row] for row in sheet.to_python())
    return [f"read the sheet {sheet.name!r} of {len(candidates)} (--sheet chooses another)"] if has_choice else []


def _open_workbook(path: Path, name: str) -> CalamineWorkbook:
    try:
        with path.open("rb") as file:
            return CalamineWorkbook.from_filelike(file)
    except CalamineError as error:
        if _has_password(path):
            raise InputError(f"{name} is protected by a password. Save a copy without the password.") from error
        raise


def _has_password(path: Path) -> bool:
    """calamine reports a password only when a path's suffix selects the format, so try each suffix on a copy."""
    with tempfile.TemporaryDirectory(prefix="discrim-") as directory:
        copy_path = Path(shutil.copyfile(path, Path(directory) / "workbook"))
        for suffix in (".xlsx", ".xls", ".ods"):
            try:
                CalamineWorkbook.from_path(copy_path := copy_path.rename(copy_path.with_suffix(suffix))).close()
            except CalamineError as error:
                if isinstance(error, PasswordError):
                    return True
    return False


def _find_sheet(sheet_names: list[str], name_or_number: Any, source_name: str) -> str:
    names_by_key = {str(index + 1): name for index, name in enumerate(sheet_names)}
    names_by_key |= {compute_name_key(name): name for name in sheet_names}
    match = name_or_number if name_or_number in sheet_names else names_by_key.get(compute_name_key(str(name_or_number)))
    if match is None:
        raise InputError(f"{source_name} has no sheet {name_or_number!r}. Its sheets are {format_labels(sheet_names)}.")
    return str(match)


def _format_value(cell: Any, decimal: str) -> str:
    return repr(cell).removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else str(cell)
