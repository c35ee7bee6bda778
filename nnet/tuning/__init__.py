"""Searches a cfg's settings, with each trial in a process of its own."""
