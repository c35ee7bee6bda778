"""Darknet's cfg files: their syntax, their layers, and the recipe in [net]."""
