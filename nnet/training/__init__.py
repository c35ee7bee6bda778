"""One training loop for every task. It yields events and prints nothing."""
