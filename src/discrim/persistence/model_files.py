"""Model files: a zip archive of one JSON document and NumPy arrays."""

import json
import math
import warnings
import zipfile
import zlib
from functools import cache
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from discrim.core.runtime.arrays import Array
from discrim.core.runtime.errors import InputError, PrivacyWarning, TooLargeError
from discrim.core.runtime.memory import require_memory
from discrim.io.atomic import replace_atomically
from discrim.io.output_kinds import MODEL_DOCUMENT_NAME
from discrim.models.access import get_fitted_model, get_output_format, set_fitted_model
from discrim.models.registry import ModelSpec, find_model_spec, get_model_spec
from discrim.persistence.migration import migrate_version_1
from discrim.persistence.schema import RECORD_SCHEMAS
from discrim.persistence.serialization import Serializer, deserialize

FORMAT_NAME, FORMAT_VERSION = "discrim model", 2
CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
)


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model to a file, replacing an existing file only on success.

    The file holds the rule, the priors and costs, and any preprocessing. If the rule needs training rows, as kernel
    and wide quadratic rules do, a `PrivacyWarning` says so, and only the file's owner can read it.
    """
    if (spec := find_model_spec(model)) is None:
        raise InputError(f"model must be one of discrim's models, got {type(model).__name__}.")
    state, serializer = get_fitted_model(model), Serializer(RECORD_SCHEMAS + spec.get_record_schemas())
    fit, holds_rows = state.fit.remove_training_rows()
    contents = {
        "settings": _get_storable_settings(model, spec),
        "output": get_output_format(model),
        "preprocessor": state.preprocessor,
        "drift_profile": state.drift_profile,
        "fit": fit,
    }
    document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "model": spec.name, "holds_rows": holds_rows}
    document |= {key: serializer.serialize(value) for key, value in contents.items()}
    with replace_atomically(path, holds_rows) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MODEL_DOCUMENT_NAME), json.dumps(document, allow_nan=False))
        for index, array in serializer.arrays.values():
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    if holds_rows:
        message = (
            f"{Path(path).name} holds training rows, which this {spec.name} rule needs in order to predict. "
            "Only its owner can read it: share it as you would the data."
        )
        warnings.warn(message, PrivacyWarning, stacklevel=2)


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote. Its predictions are the same to the last bit.

    Raises
    ------
    InputError
        If the file is absent, damaged, not a model, or from a newer release.
    """
    name = repr(str(path))
    if not Path(path).is_file():
        raise InputError(f"There is no model file {name}.")
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # A compressed member can expand to any size.
                require_memory(sum(member.file_size for member in archive.infolist()) / 8, name, "It may be damaged.")
                document = json.loads(archive.read(MODEL_DOCUMENT_NAME))
                if document["format"] != FORMAT_NAME:
                    raise ValueError(f"its format is {document['format']!r}")
                if document["version"] <= FORMAT_VERSION:
                    return _restore_model(document, archive)
        except TooLargeError:
            raise
        except MemoryError as error:
            raise TooLargeError(f"{name} is damaged, or its arrays do not fit in memory.") from error
        except CORRUPTION_ERRORS as error:
            raise InputError(f"{name} is damaged, or is not a discrim model: {str(error).rstrip('.')}.") from error
    raise InputError(
        f"{name} has format version {document['version']}, which is newer than this release of "
        f"discrim reads ({FORMAT_VERSION}). Upgrade discrim."
    )


def _get_storable_settings(model: Any, spec: ModelSpec) -> dict[str, Any]:
    """Return the constructor's arguments as data. A splitter or a generator is code, and reverts to its default."""
    state, settings = get_fitted_model(model), dict(model.get_params(deep=False))
    for name in ("cv", "random_state"):
        if name in settings and not isinstance(settings[name], Real | str):
            settings[name] = getattr(spec.create_estimator(), name)
    for name in ("priors", "costs"):
        settings[name] = getattr(state.decision if hasattr(getattr(state, name), "loc") else state, name)
    return settings | {"missing": "fill" if state.accepts_missing else "error"} if "missing" in settings else settings


def _read_array(archive: zipfile.ZipFile, member_name: str) -> Array:
    """Read one array, after checking the size in its header, which NumPy allocates before it reads any data."""
    with archive.open(member_name) as member:
        is_version_1 = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(member)
        stored_bytes = archive.getinfo(member_name).file_size
        if math.prod(shape) * max(dtype.itemsize, 1) > stored_bytes:
            raise ValueError(f"{member_name} declares the shape {shape}, but has only {stored_bytes:,} bytes")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # zipfile verifies the checksum at the end of the member.
    return array


def _restore_model(document: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    @cache
    def read_array(index: int) -> Array:
        return _read_array(archive, f"{index}.npy")

    if document["version"] == 1:
        document = migrate_version_1(document, read_array)
    spec = get_model_spec(document["model"])
    schemas = {schema.name: schema for schema in RECORD_SCHEMAS + spec.get_record_schemas()}
    entries = [document[key] for key in ("settings", "output", "fit", "preprocessor", "drift_profile")]
    settings, output_format, *state = deserialize(entries, schemas, read_array)
    if "missing" not in settings and (document["preprocessor"] or {}).get("fill_values") is not None:
        settings["missing"] = "fill"  # The file precedes this parameter, and its preprocessing accepted NaN.
    model = set_fitted_model(spec.create_estimator(**settings), *state)
    return model if output_format is None else model.set_output(transform=output_format)
