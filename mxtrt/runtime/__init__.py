"""Runs a compiled program: on the GPU through CUDA, or on the CPU."""
