"""MXNet operator -> ONNX: one function for each operator, one file for each family."""

from mxtrt.ops import nms

__all__ = ["nms"]
