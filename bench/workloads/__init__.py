"""The networks that are raced."""
