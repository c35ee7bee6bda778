"""The other programs, as contestants."""
