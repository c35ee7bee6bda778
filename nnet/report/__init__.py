"""What a network is and does, as rows for tables."""
