"""Runs a graph of layers: records, fuses, plans memory, and owns the flat buffers."""
