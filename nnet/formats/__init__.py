"""Files, to and from the unfused graph."""
