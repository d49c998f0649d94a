"""Translation of a model description to ONNX. The onnx package is optional, and is imported on first use."""
