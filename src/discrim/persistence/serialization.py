"""Conversion between records and JSON plus arrays. No code is ever stored or run."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from discrim.core.runtime.arrays import Array
from discrim.core.runtime.errors import InputError
from discrim.models.registry import RecordSchema


class Serializer:
    """Converts values to JSON, and collects each numeric array once in `arrays`."""

    def __init__(self, schemas: Sequence[RecordSchema]) -> None:
        self.schemas = {schema.record_class: schema for schema in schemas}
        self.arrays: dict[int, tuple[int, Array]] = {}  # id -> (index in the file, array)

    def serialize(self, value: Any) -> Any:
        match value.item() if isinstance(value, np.generic) else value:
            case float(number) if not math.isfinite(number):
                return {"float": str(number)}
            case None | str() | int() | float() as scalar:
                return scalar
            case list():
                return [self.serialize(item) for item in value]
            case tuple():
                return {"tuple": self.serialize(list(value))}
            case Mapping():
                return {"pairs": [self.serialize(list(pair)) for pair in value.items()]}
            case np.ndarray() if value.dtype.kind in "OT":
                return {"objects": self.serialize(value.tolist())}
            case np.ndarray():
                return {"array": self.arrays.setdefault(id(value), (len(self.arrays), value))[0]}
            case sparse.csr_array():
                return {"csr": self.serialize([value.data, value.indices, value.indptr, value.shape])}
        if (schema := self.schemas.get(type(value))) is None:
            raise InputError(
                f"A model file holds text and numbers, so {value!r} cannot be saved. "
                "Labels must be text, whole numbers or booleans."
            )
        attributes = schema.attributes_by_key.items()
        return {"record": schema.name} | {key: self.serialize(getattr(value, name)) for key, name in attributes}


def deserialize(value: Any, schemas: Mapping[str, RecordSchema], read_array: Callable[[int], Array]) -> Any:
    """Invert `Serializer.serialize`. A key that a record lacks takes the field's default."""
    recurse = partial(deserialize, schemas=schemas, read_array=read_array)
    match value:
        case list():
            return list(map(recurse, value))
        case {"record": name, **fields}:
            attributes = schemas[name].attributes_by_key
            return schemas[name].record_class(**{attributes[str(key)]: recurse(item) for key, item in fields.items()})
        case {"array": index}:
            return read_array(index)
        case {"objects": items}:
            return np.array(recurse(items), dtype=object)
        case {"tuple": items}:
            return tuple(recurse(items))
        case {"pairs": items}:
            return dict(recurse(items))
        case {"float": text}:
            return float(text)
        case {"csr": items}:
            *components, shape = recurse(items)
            matrix = sparse.csr_array(tuple(components), shape)
            matrix.check_format()
            return matrix
        case dict():
            raise ValueError(f"unknown entry {sorted(value)}")
    return value
