"""The tiny detector, and scripts that make models for tests and benchmarks."""
