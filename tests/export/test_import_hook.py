"""skl2onnx converts discrim's models without a call to `register_onnx_converters`."""

import subprocess
import sys

import pytest

FIT = """
import discrim
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
X, y = load_iris(return_X_y=True)
pipeline = make_pipeline(discrim.MarkerSelector(3), discrim.LinearDiscriminant(), discrim.QuadraticDiscriminant())
pipeline.fit(X, y)
"""
CONVERT = """
from onnx.reference import ReferenceEvaluator
graph = skl2onnx.to_onnx(pipeline, X[:1], options={"zipmap": False})
assert abs(ReferenceEvaluator(graph).run(None, {"X": X})[1] - pipeline.predict_proba(X)).max() < 1e-7
"""


def run_python(statements, directory):
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(statements)], cwd=directory, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    "statements",
    [["import skl2onnx", FIT], [FIT, "import skl2onnx"], [FIT, "discrim.register_onnx_converters(); import skl2onnx"]],
    ids=["skl2onnx first", "discrim first", "explicit call"],
)
def test_pipeline_converts_in_any_import_order(statements, tmp_path):
    run_python([*statements, CONVERT], tmp_path)


def test_incompatible_skl2onnx_still_imports(tmp_path):
    (tmp_path / "skl2onnx.py").write_text("", encoding="utf-8")
    assert "cannot be registered" in run_python(["import discrim, skl2onnx"], tmp_path)
