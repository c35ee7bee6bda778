"""Darknet's detection heads and its rarer layers."""
