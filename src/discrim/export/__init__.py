"""Translation of fitted models to SQL and ONNX."""
