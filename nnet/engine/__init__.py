"""Turns recorded operations into programs, and runs them. It knows no layer."""
