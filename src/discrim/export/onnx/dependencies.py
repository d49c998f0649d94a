"""The check for the optional packages of the ONNX export."""

from importlib.util import find_spec

from discrim.core.runtime.errors import DiscrimError


class MissingDependencyError(DiscrimError, ImportError):
    """An optional package is not installed."""


def require_package(name: str, requirement: str) -> None:
    if find_spec(name) is None:
        raise MissingDependencyError(f"ONNX export needs the {name} package. Run: pip install '{requirement}'")
