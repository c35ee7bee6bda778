"""Compiled arithmetic, with no policy."""
