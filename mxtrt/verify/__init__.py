"""Checks a built model against its references, and finds what fp16 cannot hold."""
