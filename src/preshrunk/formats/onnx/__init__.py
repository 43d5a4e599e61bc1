"""Reading, running and writing ONNX."""
