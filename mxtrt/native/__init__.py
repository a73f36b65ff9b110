"""MXNet's built-in TensorRT route: detect it, model its partitioner, repair a graph, bind it."""

from mxtrt.native.detect import has_native_tensorrt, native_problem

__all__ = ["has_native_tensorrt", "native_problem"]
