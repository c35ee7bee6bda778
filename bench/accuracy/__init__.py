"""What a recipe reaches, and in what time."""
