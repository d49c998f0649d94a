"""Export of a model as one SELECT statement for SQLite and DuckDB."""

import string
from collections.abc import Sequence

from discrim.core.kernel.rule import KernelRule
from discrim.core.runtime.errors import InputError
from discrim.export import sql_syntax as sql
from discrim.export.description.model import describe_prediction
from discrim.export.description.scores import count_products, find_base_rule
from discrim.export.sql_translation import SqlTranslator
from discrim.models.access import get_fitted_model
from discrim.models.base import Discriminant
from discrim.models.fitted_model import FittedModel

MAX_COLUMNS, MAX_CLASSES = 1500, 200
MAX_PRODUCTS, MAX_SMALL_QUERY_PRODUCTS = 100_000, 2000
ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def to_sql(model: Discriminant, table: str | Sequence[str], keep: Sequence[str] | None = None) -> str:
    """Return one SELECT that gives `predicted` and a `p_<class>` for each row of a table.

    A row with a missing value, an unseen category or a value outside a transform's domain gets NULL in all of them.

    Parameters
    ----------
    model : a fitted model of any kind but kernel
        If its columns have no names, the table's must be x0, x1, ...
    table : str or sequence of str
        "table" or "schema.table". Pass the parts as a sequence if one contains a dot.
    keep : sequence of str, optional
        Columns of the table to put first in the result, unchanged.
    """
    state = get_fitted_model(model)
    product_count = _validate_size(state)
    keep = [keep] if isinstance(keep, str) else [] if keep is None else list(map(str, keep))
    outputs = ["predicted", *(f"p_{label}" for label in state.fit.classes.tolist())]
    _require_distinct([*keep, *{name.translate(ASCII_LOWERCASE): name for name in outputs}.values()], "The outputs")

    query, prediction = sql.QueryBuilder(_quote_table_name(table)), describe_prediction(state, expand_low_rank=True)
    translator = SqlTranslator(query, is_large_query=product_count > MAX_SMALL_QUERY_PRODUCTS)
    kept = [query.add_input("kept", sql.qualify_name(name)) for name in keep]
    probabilities = translator.translate(prediction.probabilities)
    (label_index,) = translator.translate(prediction.label_index.store("label_index"))
    _require_distinct(translator.input_names, "The model's columns")
    literals = map(sql.format_literal, state.fit.classes[prediction.class_codes].tolist())
    labels = ((str(index), literal) for index, literal in enumerate(literals))
    values = [*kept, sql.build_case(labels, operand=label_index), *probabilities]
    return query.build_select(dict(zip(map(sql.quote_identifier, [*keep, *outputs]), values, strict=True)))


def _validate_size(state: FittedModel) -> int:
    """Return the number of products in the query, if the model is within every limit."""
    rule, score_count = find_base_rule(state.fit.rule, state.decision.log_priors)
    if isinstance(rule, KernelRule):
        raise InputError(
            "A kernel model cannot be written as SQL: it compares each row with training rows. "
            "Use another model, ONNX, or discrim predict."
        )
    sizes = [("columns", len(rule.center), MAX_COLUMNS), ("classes", len(state.fit.classes), MAX_CLASSES)]
    for noun, count, limit in sizes:
        if count > limit:
            raise InputError(f"model has {count:,} {noun}, and the limit for SQL is {limit:,}. Use discrim predict.")
    if (product_count := count_products(rule, score_count, expand_low_rank=True)) > MAX_PRODUCTS:
        raise InputError(
            f"The query would have {product_count:,} products, and the limit is {MAX_PRODUCTS:,}. "
            "Select fewer columns, or use discrim predict."
        )
    return product_count


def _quote_table_name(table: str | Sequence[str]) -> str:
    parts = table.split(".") if isinstance(table, str) else table
    if not (isinstance(parts, list | tuple) and parts and all(isinstance(part, str) for part in parts)):
        raise InputError(f"table must be a name, or a sequence of its parts, got {table!r}.")
    return ".".join(map(sql.quote_identifier, parts))


def _require_distinct(names: Sequence[str], subject: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (key := name.translate(ASCII_LOWERCASE)) in seen:
            raise InputError(f"{subject} {seen[key]!r} and {name!r} collide, as SQL ignores case. Rename one of them.")
        seen[key] = name
