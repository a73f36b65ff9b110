"""Tests of MXNet's built-in TensorRT route."""
