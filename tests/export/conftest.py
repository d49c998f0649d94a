from functools import partial

import pytest
from export_engines import SQL_ENGINES, predict_with_onnx, predict_with_sql, run_reference_evaluator, start_onnxruntime

ONNX_ENGINES = ["reference", "onnxruntime"]


@pytest.fixture(scope="session")
def onnxruntime():
    with start_onnxruntime() as run_graph:
        yield run_graph


def get_onnx_engine(request):
    return run_reference_evaluator if request.param == "reference" else request.getfixturevalue("onnxruntime")


@pytest.fixture(params=ONNX_ENGINES)
def run_graph(request):
    """The function from an ONNX model and its inputs to its outputs."""
    return get_onnx_engine(request)


@pytest.fixture(params=SQL_ENGINES + ONNX_ENGINES)
def predict_exported(request):
    """The function from a model and rows to the labels and probabilities of its export."""
    if request.param in SQL_ENGINES:
        return partial(predict_with_sql, request.param)
    return partial(predict_with_onnx, get_onnx_engine(request))
