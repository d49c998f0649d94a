"""The computation of a fitted model as an expression graph, which SQL and ONNX both translate."""
