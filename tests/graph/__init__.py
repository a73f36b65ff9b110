"""Tests of the readers, and of running a graph in MXNet."""
