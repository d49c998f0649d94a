"""SQL expressions that read a table's columns."""

import math
import sys

from discrim.export.sql_syntax import build_case, format_double, qualify_name, quote_string
from discrim.preprocessing.encoding import MissingValueCodes

TEXT_TYPES = "('text', 'VARCHAR')"  # SQLite's and DuckDB's.
MAX_DOUBLE = format_double(sys.float_info.max)


def parse_category(name: str, levels: dict[str, int]) -> str:
    """Return an expression that gives the level of the column `name`, or NULL if its text is not in `levels`."""
    cases = ((quote_string(text), str(level)) for text, level in levels.items())
    # Concatenating an empty string discards a case-insensitive collation.
    return build_case(cases, operand=f"CAST({qualify_name(name)} AS TEXT) || ''")


def parse_number(name: str, missing_codes: MissingValueCodes) -> str:
    """Return an expression that gives the column `name` as a finite number, and otherwise NULL."""
    value = qualify_name(name)
    double = f"CAST({value} AS DOUBLE)"
    is_numeric = f"({double} <> 0e0 OR {double} = {value})"  # SQLite casts nonnumeric and empty strings to 0.
    # DuckDB raises an error when it casts a blank string. Testing the type first avoids formatting every number.
    missing_conditions = [f"TYPEOF({value}) IN {TEXT_TYPES} AND TRIM(CAST({value} AS TEXT)) = ''"]
    if missing_codes.words:
        missing_conditions.append(f"CAST({value} AS TEXT) IN ({', '.join(map(quote_string, missing_codes.words))})")
    missing_conditions += [f"{double} = {format_double(x)}" for x in missing_codes.numbers if math.isfinite(x)]
    cases = [(condition, "NULL") for condition in missing_conditions]
    return build_case([*cases, (f"ABS({double}) <= {MAX_DOUBLE} AND {is_numeric}", double)])
