"""The models that the commands, the comparison and model files know. This module imports no NumPy."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from discrim.core.runtime.errors import InputError


@dataclass(frozen=True, slots=True)
class RecordSchema:
    """How a dataclass is stored in a model file. `name` and `keys` are the file format."""

    name: str
    record_class: type
    keys: str  # Separated by spaces. Write key=attribute where the attribute has another name.

    @property
    def attributes_by_key(self) -> dict[str, str]:
        return {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in self.keys.split()}


@dataclass(frozen=True, slots=True)
class ModelSpec:
    name: str
    class_path: str  # "module:Class", imported on first use.
    is_optional: bool = False  # If true, `analyze` compares it only on request, or if its diagnostics call for it.

    def create_estimator(self, **parameters: Any) -> Any:
        return pkgutil.resolve_name(self.class_path)(**parameters)

    def get_record_schemas(self) -> tuple[RecordSchema, ...]:
        """Return `RECORD_SCHEMAS` of the estimator's module: the types that `persistence.schema` does not list."""
        return getattr(pkgutil.resolve_name(self.class_path.partition(":")[0]), "RECORD_SCHEMAS", ())


MODEL_SPECS: dict[str, ModelSpec] = {}  # In order of complexity: the verdict prefers earlier models.


def register_model(spec: ModelSpec) -> None:
    MODEL_SPECS[spec.name] = spec


def get_model_spec(name: str) -> ModelSpec:
    if name not in MODEL_SPECS:
        raise InputError(f"model must be one of {', '.join(MODEL_SPECS)}, got {name!r}.")
    return MODEL_SPECS[name]


def find_model_spec(estimator: Any) -> ModelSpec | None:
    """Return the spec of the estimator's exact class. A subclass may fit or predict differently, so it has none."""
    class_path = f"{type(estimator).__module__}:{type(estimator).__qualname__}"
    return next((spec for spec in MODEL_SPECS.values() if spec.class_path == class_path), None)


register_model(ModelSpec("linear", "discrim.models.linear:LinearDiscriminant"))
register_model(ModelSpec("robust", "discrim.models.robust.estimator:RobustDiscriminant", is_optional=True))
register_model(ModelSpec("sparse", "discrim.models.sparse.estimator:SparseDiscriminant", is_optional=True))
register_model(ModelSpec("regularized", "discrim.models.regularized:RegularizedDiscriminant"))
register_model(ModelSpec("quadratic", "discrim.models.quadratic:QuadraticDiscriminant"))
register_model(ModelSpec("mixture", "discrim.models.mixture.estimator:MixtureDiscriminant", is_optional=True))
register_model(ModelSpec("kernel", "discrim.models.kernel:KernelDiscriminant"))
