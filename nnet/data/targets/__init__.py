"""The kinds of target, one to a file. Each knows how it is checked and encoded for a head."""
