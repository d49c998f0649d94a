"""Package dependencies follow the layer order, and modules stay small."""

import ast
import re
import sys
from pathlib import Path

import discrim
from discrim.models.registry import MODEL_SPECS

PACKAGE_ROOT = Path(discrim.__file__).parent
# A package may import itself and the packages of later layers.
LAYERS = [
    ["cli"],
    ["results"],
    ["report"],
    ["analysis", "streaming"],
    ["datasets", "persistence", "export"],
    ["io"],
    ["validation", "monitoring"],
    ["models"],
    ["preprocessing"],
    ["stats"],
    ["core.kernel", "core.tuning", "core.batched", "core.mixture", "core.sparse"],
    ["core.missing"],
    ["core.rules"],
    ["core.covariance"],
    ["core.moments"],
    ["core.data", "core.linalg"],
    ["core.runtime"],
]
LAYER_INDICES = {package: index for index, packages in enumerate(LAYERS) for package in packages}
CORE_LIBRARIES = {"array_api_compat", "discrim", "narwhals", "numpy", "psutil", "scipy", "threadpoolctl"}
MAX_MODULES_PER_DIRECTORY = 20
MAX_MODULE_LINES = 400
ESTIMATOR_PRIVATE_MEMBERS = {"_state"} | {
    name for spec in MODEL_SPECS.values() for name in dir(spec.create_estimator()) if re.match("_[a-z]", name)
}
MODULE_PATHS = sorted(PACKAGE_ROOT.rglob("*.py"))


def get_package(name_parts):
    return ".".join(name_parts[:2]) if name_parts[0] == "core" else name_parts[0]


def iterate_nodes():
    """Yield (package, location, node) for the syntax tree of every module that belongs to a layer."""
    for path in MODULE_PATHS:
        package = get_package(path.relative_to(PACKAGE_ROOT).with_suffix("").parts)
        if not package.endswith(("__init__", "__main__")):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield package, f"{path.relative_to(PACKAGE_ROOT)}:{getattr(node, 'lineno', 0)}", node


def get_imported_names(node):
    """Return the names that `node` imports, split at the dots."""
    if isinstance(node, ast.ImportFrom):
        return [[*node.module.split("."), alias.name] for alias in node.names]
    return [alias.name.split(".") for alias in node.names] if isinstance(node, ast.Import) else []


def test_packages_import_only_lower_layers():
    violations = []
    for package, location, node in iterate_nodes():
        for top_level, *name_parts in get_imported_names(node):
            if top_level != "discrim" or (imported := get_package(name_parts)) == package:
                continue
            is_lazy_rendering = node.is_lazy and (package, imported) == ("analysis", "report")
            if LAYER_INDICES[imported] <= LAYER_INDICES[package] and not is_lazy_rendering:
                violations.append(f"{location} imports {imported}")
    assert violations == []


def test_io_imports_no_model():
    imported = {
        name[1]
        for package, _, node in iterate_nodes()
        if package == "io"
        for name in get_imported_names(node)
        if name[0] == "discrim"
    }
    assert imported.isdisjoint({"models", "validation", "monitoring"})


def test_core_imports_only_array_libraries():
    imported = {
        name[0]
        for package, _, node in iterate_nodes()
        if package.startswith("core.")
        for name in get_imported_names(node)
    }
    assert imported - sys.stdlib_module_names <= CORE_LIBRARIES


def test_directories_and_modules_are_small():
    assert [
        path.parent for path in MODULE_PATHS if len(list(path.parent.glob("*.py"))) > MAX_MODULES_PER_DIRECTORY
    ] == []
    assert [path for path in MODULE_PATHS if path.read_text(encoding="utf-8").count("\n") > MAX_MODULE_LINES] == []


def test_private_estimator_members_are_used_only_in_models():
    violations = [
        f"{location} uses {node.attr}"
        for package, location, node in iterate_nodes()
        if package != "models"
        and isinstance(node, ast.Attribute)
        and node.attr in ESTIMATOR_PRIVATE_MEMBERS
        and ast.unparse(node.value) != "self"
    ]
    assert violations == []
