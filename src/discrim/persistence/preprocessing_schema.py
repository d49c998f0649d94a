"""The records of a model's preprocessing and missing values. A name or key may change only with a migration."""

from dataclasses import fields

from discrim.models.drift_profile import IncompleteDriftProfile
from discrim.models.registry import RecordSchema
from discrim.preprocessing.encoding import ColumnEncoding, MissingValueCodes
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.preprocessing.transforms import LearnedTransform, NamedTransform

PREPROCESSING_SCHEMAS = (
    RecordSchema(
        "preprocessor", Preprocessor, "columns missing_codes fill_values selected transforms learns_transforms"
    ),
    RecordSchema("column_encoding", ColumnEncoding, "name categories variant_spellings"),
    RecordSchema("missing_value_codes", MissingValueCodes, "words numbers by_column"),
    RecordSchema("named_transform", NamedTransform, "name columns"),
    RecordSchema("learned_transform", LearnedTransform, "name columns knots offsets"),
    RecordSchema(
        "incomplete_drift_profile",
        IncompleteDriftProfile,
        " ".join(field.name for field in fields(IncompleteDriftProfile)),
    ),
)
