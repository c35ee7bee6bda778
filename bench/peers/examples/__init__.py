"""The programs of examples/ in plain PyTorch, to compare their lengths and their times."""
