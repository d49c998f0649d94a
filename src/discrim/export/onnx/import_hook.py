"""Registration of the skl2onnx converters once both packages are loaded. This module imports no NumPy.

skl2onnx has no plugin mechanism, and its estimator protocol supports no options and cannot tell a pipeline's
transformers from its classifier.
"""

import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

lazy from discrim.export.onnx.sklearn_converter import register_onnx_converters

PACKAGE_NAME = "skl2onnx"


def register_converters_on_import() -> None:
    """Register the converters now if skl2onnx is loaded, and otherwise when it is imported."""
    if sys.modules.get(PACKAGE_NAME) is None:
        sys.meta_path.insert(0, _RegisteringFinder())
    else:
        _register_or_warn()


class _RegisteringFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == PACKAGE_NAME else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _RegisteringLoader(name, spec.loader.path)
        return spec


class _RegisteringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register_or_warn()


def _register_or_warn() -> None:
    """An incompatible version of skl2onnx must not make the import of either package fail."""
    try:
        register_onnx_converters()
    except (ImportError, AttributeError, TypeError) as error:
        warnings.warn(f"discrim's converters cannot be registered with {PACKAGE_NAME}: {error}", stacklevel=2)
