"""MXNet operator -> ONNX: one function for each operator, one file for each family."""

from mxtrt.ops import arithmetic, casts, creation, indexing, joining, nms, reshaping, slicing, unary

__all__ = [
    "arithmetic",
    "casts",
    "creation",
    "indexing",
    "joining",
    "nms",
    "reshaping",
    "slicing",
    "unary",
]
