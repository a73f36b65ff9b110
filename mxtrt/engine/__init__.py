"""All that touches TensorRT's builder, the cache, and saved files."""
