"""Finds or makes the program that serves a call: by route, by shape and by precision."""
