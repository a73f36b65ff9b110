"""The ONNX network under construction: values, dimensions, precision and files."""
